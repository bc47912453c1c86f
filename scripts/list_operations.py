"""Prints docs/operations.md from the table of lowerings."""

import collections
import functools

from rabbet.lowering import LOWERINGS

INTRODUCTION = """\
# Lowered operations

Rabbet compiles these ATen operations, and so the PyTorch functions that are made of them. PyTorch
runs any other in the middle of the plan, and also one of these when Rabbet
[cannot match it](pytorch.md#what-is-left-to-pytorch) for the arguments at hand.

This page is the output of `python scripts/list_operations.py`.

| kind | operations |
|---|---|"""


def main() -> None:
    kinds = collections.defaultdict(set)
    for target, lowering in LOWERINGS.items():
        function = lowering.func if isinstance(lowering, functools.partial) else lowering
        kinds[function.__module__.split(".")[-1]].add(str(target).split(".")[1])
    print(INTRODUCTION)
    for kind, names in sorted(kinds.items()):
        print(f"| {kind} | {', '.join(f'`{name}`' for name in sorted(names))} |")


if __name__ == "__main__":
    main()
