"""A few sizes that, between them, need most of the kernels that a graph will ever lack.

On a GPU a kernel differs with whether a length is aligned, and whether it fits one block of an
attention's mask. Eager is several times slower there, so a first call prepares for each kind.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch

from rabbet._native import Error
from rabbet.frame import FrameLayout

_SMALL = (3, 13, 5)  # one for each symbol; a graph with more is not prepared for
_LENGTHS = (77, 96, 203, 256)  # short and long, odd and aligned

_Values = dict[sympy.Symbol, int]


def _candidates(symbols: Sequence[sympy.Symbol], examples: _Values) -> Iterator[_Values]:
    small = dict(zip(sorted(symbols, key=examples.__getitem__), _SMALL, strict=False))
    yield small
    for symbol in symbols:
        yield from (small | {symbol: length} for length in _LENGTHS)


def _is_allowed(values: _Values, environment: Any) -> bool:
    """Whether the guards that concern only these symbols hold."""
    numbers = {symbol: sympy.Integer(value) for symbol, value in values.items()}
    guards = {environment.replace(guard.expr) for guard in environment.guards}
    return all(value in environment.var_to_range[symbol] for symbol, value in values.items()) and (
        sympy.false not in (guard.xreplace(numbers) for guard in guards)
    )


def likely_sizes(graph: torch.fx.Graph, frame: FrameLayout) -> list[list[int]]:
    """Values of the size variables. There are none unless each symbol is an input's extent."""
    inputs = (node.meta.get("val") for node in graph.find_nodes(op="placeholder"))
    shapes: Iterator[Any] = (
        x.shape for x in inputs if isinstance(x, torch.Tensor) and not x.is_nested
    )
    extents = {
        n.node.expr: n.node for shape in shapes for n in shape if isinstance(n, torch.SymInt)
    }
    symbols = frame.symbols.expressions
    if not 0 < len(symbols) <= len(_SMALL) or not all(
        x.is_Symbol and x in extents for x in symbols
    ):
        return []
    examples = dict(zip(symbols, frame.symbols.example_values, strict=True))
    found = []
    for values in _candidates(symbols, examples):
        try:
            if _is_allowed(values, extents[symbols[0]].shape_env):
                found.append(frame.specialize([values[symbol] for symbol in symbols])[0])
        except (ArithmeticError, ValueError, Error):
            continue  # a formula has no value there
    return found
