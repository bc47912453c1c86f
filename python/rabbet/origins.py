"""The place in the user's program that a traced operation came from."""

import functools
import linecache
import os
import re

import torch

_STACK_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (\S+)$', re.MULTILINE)
_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_GENERATED = "<eval_with_key>"  # the file of an FX graph's code
_LONGEST_CODE = 160


@functools.lru_cache(maxsize=1024)
def _innermost_line(stack_trace: str) -> str:
    for file, number, function in reversed(_STACK_FRAME.findall(stack_trace)):
        if not file.startswith((*_NOT_THE_USERS, _GENERATED)):
            place = f"{os.path.basename(file)}:{number} in {function}"
            code = linecache.getline(file, int(number)).strip()[:_LONGEST_CODE]
            line = f"{place}: {code}" if code else place
            return line.encode(errors="replace").decode()  # a file's name need not be UTF-8
    return ""


def origin_of(node: torch.fx.Node) -> str:
    """Such as "model.py:41 in forward: y = self.up(x)".

    In a model that is all PyTorch's own modules, it is the class of the innermost one.
    """
    if line := _innermost_line(node.meta.get("stack_trace") or ""):
        return line
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    return getattr(modules[-1][1], "__name__", "") if modules else ""
