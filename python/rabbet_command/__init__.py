"""The `rabbet` command as pip installs it: the C++ program, told where PyTorch's libraries are.

It stands outside the package `rabbet`, since importing that imports PyTorch, which takes seconds.
"""

import importlib.resources
import importlib.util
import os
import pathlib
import signal
import sys
from typing import NoReturn


def _library_folders() -> list[pathlib.Path]:
    """Those of NVIDIA's pip packages, or the one in which conda keeps NVRTC and cuBLASLt."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia.submodule_search_locations or []) if nvidia else []
    folders = [folder for root in roots for folder in sorted(pathlib.Path(root).glob("*/lib"))]
    return folders + [path.parent for path in pathlib.Path(sys.prefix).glob("lib/libnvrtc.so.??")]


def main() -> NoReturn:
    program = str(importlib.resources.files(__name__) / "rabbet")
    folders = [f"--package-folder={folder}" for folder in _library_folders()]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would the program
    os.execv(program, [program, *folders, *sys.argv[1:]])
