"""The Python side of a compiled graph.

Each call has a *frame*: a list whose slots hold the graph's arguments, then its constants, the
numbers that follow from its sizes, and whatever host calls and the plan leave there.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from rabbet._native import Error, Wait
from rabbet.sizes import Symbolic, Symbols

HostFunction = Callable[[list[Any], list[torch.Tensor]], list[torch.Tensor]]


@dataclasses.dataclass(frozen=True)
class Held:
    """A value in a slot of the frame."""

    slot: int
    from_start: bool  # otherwise a host call puts it there


def _number_tensor(number: float) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.float64, device="cpu")


class FrameLayout:
    """What each slot is for. Read by python/native/runner.cpp."""

    def __init__(self, argument_count: int, symbols: Symbols) -> None:
        self.argument_count = argument_count
        self.symbol_sources = [tuple(map(int, source)) for source in symbols.sources]
        self.size_expressions: list[sympy.Expr] = []
        # Size variables, by number, that become elements of an integer tensor and must fit it.
        self.element_sizes: list[tuple[int, torch.dtype]] = []
        self.input_slots: list[int] = []  # of the plan's inputs
        self.updated_slots: list[int] = []  # of those among them that it writes to
        self.spent_inputs: list[bool] = []  # if given, whether each may go after its last use
        self.donated_inputs: list[bool] = []  # if given, whether that use may also write over it
        self.output_slots: list[int] = []  # where the plan's outputs go
        self.untracked_slots: list[int] = []  # of those among them that count writes on their own
        self.late_copies: list[tuple[int, int]] = []  # destination and source, after the plan
        self.result_slots: list[int] = []  # what the graph returns
        self.calls: list[HostFunction] = []
        self.wait = Wait.for_tuning  # in a call at new sizes
        self.likely_sizes: list[list[int]] = []  # the first call prepares kernels for these too
        self.symbols = symbols
        self._tail: list[object] = []
        self._formulas: dict[tuple[sympy.Basic, Callable[[Any], object]], Held] = {}

    def constant(self, value: object) -> Held:
        self._tail.append(value)
        return Held(self.argument_count + len(self._tail) - 1, from_start=True)

    def constant_at(self, slot: int) -> object:
        """None for a slot that each call fills."""
        return self._tail[slot - self.argument_count]

    def variable(self) -> Held:
        return Held(self.constant(None).slot, from_start=False)

    def number(self, number: Symbolic) -> Held:
        kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
        return self._formula(number.node.expr, kinds[type(number)])

    def number_tensor(self, number: Symbolic) -> Held:
        """The number as a float64 CPU tensor with no axes, which kernels can read."""
        return self._formula(number.node.expr, _number_tensor)

    def _formula(self, expression: sympy.Basic, wrap: Callable[[Any], object]) -> Held:
        if (expression, wrap) not in self._formulas:
            self._formulas[expression, wrap] = self.constant(None)
        return self._formulas[expression, wrap]

    def specialize(self, values: Sequence[int]) -> tuple[list[int], list[object]]:
        """The size variables, and the slots after the arguments, for these values of symbols."""
        tail = self._tail.copy()
        for (expression, wrap), held in self._formulas.items():
            tail[held.slot - self.argument_count] = wrap(self.symbols.evaluate(expression, values))
        sizes = [int(self.symbols.evaluate(size, values)) for size in self.size_expressions]
        for number, dtype in self.element_sizes:
            if not torch.iinfo(dtype).min <= sizes[number] <= torch.iinfo(dtype).max:
                raise Error(f"{sizes[number]} cannot be converted to {dtype} without overflow")
        return sizes, tail
