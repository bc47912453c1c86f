"""Turns PyTorch's symbolic numbers into the graph's size variables, and evaluates them."""

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from rabbet._native import Graph, VaryingSize
from rabbet.dtypes import DTYPES

Size = int | VaryingSize
Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool


class Reading(enum.IntEnum):
    """How a symbol's value is read from an argument."""

    NUMBER = 0
    EXTENT = 1
    STRIDE = 2


Source = tuple[int, Reading, int]  # the argument's position, what to read, the axis


def example(size: Size) -> int:
    """The value while tracing. Only a choice that PyTorch's guards also make may rest on it."""
    return size if isinstance(size, int) else size.example


def examples(sizes: Iterable[Size]) -> list[int]:
    return [example(size) for size in sizes]


class _Arithmetic(PythonReferenceAnalysis):
    """Evaluates formulas on Python's numbers. The base class gives SymPy's for these, or fails."""

    @staticmethod
    def trunc_to_int(x: float, _dtype: torch.dtype) -> int:
        return math.trunc(x)

    @staticmethod
    def int_truediv(a: int, b: int) -> float:
        return a / b

    @staticmethod
    def trunc(x: float) -> float:
        return float(math.trunc(x))

    def __getattr__(self, name: str) -> Callable[[float], float]:
        """The trigonometric and hyperbolic functions."""
        function: Callable[[float], float] = getattr(math, name)
        return function


def _readings(arguments: Sequence[object]) -> Iterator[tuple[object, Source]]:
    for slot, argument in enumerate(arguments):
        yield argument, (slot, Reading.NUMBER, 0)
    for slot, argument in enumerate(arguments):
        if (
            isinstance(argument, torch.Tensor)
            and argument.layout == torch.strided
            and argument.dtype in DTYPES
            and argument.device.type in ("cpu", "cuda", "xpu")
        ):
            for axis, extent in enumerate(argument.shape):
                yield extent, (slot, Reading.EXTENT, axis)
            for axis, stride in enumerate(argument.stride()):
                yield stride, (slot, Reading.STRIDE, axis)


class Symbols:
    """The symbols whose values a call's arguments tell, and formulas over them."""

    def __init__(self, arguments: Sequence[object]) -> None:
        self.sources: list[Source] = []
        self.example_values: list[int] = []
        # An argument may tell only the value of an expression, which then stands as a symbol.
        self._symbols: dict[sympy.Expr, sympy.Symbol] = {}
        readings = [
            (number.node, source)
            for number, source in _readings(arguments)
            if isinstance(number, torch.SymInt)
            and not number.node.is_nested_int()  # it names a jagged axis, and has no value
            and number.node.hint is not None
        ]
        for node, source in sorted(readings, key=lambda pair: not pair[0].expr.is_Symbol):
            if not self._knows(node.expr):
                self._symbols[node.expr] = sympy.Symbol(f"told{len(self.sources)}", integer=True)
                self.sources.append(source)
                self.example_values.append(int(node.hint))

    @property
    def expressions(self) -> list[sympy.Expr]:
        """In the order of their values."""
        return list(self._symbols)

    def _knows(self, expression: sympy.Basic) -> bool:
        return expression in self._symbols or (
            not expression.is_Symbol and all(map(self._knows, expression.args))
        )

    def determine(self, numbers: Iterable[object]) -> bool:
        """Whether the arguments tell all these numbers before the graph runs."""
        return all(self._knows(n.node.expr) for n in numbers if isinstance(n, Symbolic))

    def evaluate(self, expression: sympy.Basic, values: Sequence[int]) -> Any:
        known = dict(zip(self._symbols, values, strict=True))
        if expression in known:
            return known[expression]
        compound = {key: symbol for key, symbol in self._symbols.items() if not key.is_Symbol}
        known.update({symbol: known[key] for key, symbol in compound.items()})
        return sympy_interp(_Arithmetic(), known, expression.xreplace(compound))


class SizeVariables:
    """One variable of the graph for each distinct symbolic size."""

    def __init__(self, graph: Graph, symbols: Symbols) -> None:
        self._graph = graph
        self._symbols = symbols
        self._variables: dict[sympy.Expr, Size] = {}
        self.element_sizes: list[tuple[int, torch.dtype]] = []  # see FrameLayout

    @property
    def expressions(self) -> list[sympy.Expr]:
        return list(self._variables)

    def size(self, number: int | torch.SymInt) -> Size:
        if isinstance(number, int):
            return number
        expression = number.node.expr
        if expression.is_number:
            return int(expression)
        if expression not in self._variables:
            value = self._symbols.evaluate(expression, self._symbols.example_values)
            name = f"n{len(self._variables)}"
            self._variables[expression] = self._graph.size_variable(name, int(value))
        return self._variables[expression]

    def sizes(self, numbers: Iterable[int | torch.SymInt]) -> list[Size]:
        return [self.size(number) for number in numbers]

    def require_fit(self, variable: Size, dtype: torch.dtype) -> None:
        """Makes it an error to call the graph with a value of `variable` that is not a `dtype`."""
        numbers = (i for i, known in enumerate(self._variables.values()) if known is variable)
        self.element_sizes.append((next(numbers), dtype))
