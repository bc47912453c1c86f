"""At which of a package's sizes one trace of the model holds."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from rabbet._native import Error, floor_quotient
from rabbet.exporting.formulas import at_most, equal, formula_of
from rabbet.exporting.interface import Interface
from rabbet.sizes import Size


class Linear(NamedTuple):
    """`scale * symbol + offset`"""

    symbol: sympy.Symbol
    scale: int
    offset: int


def as_linear(expression: sympy.Expr) -> Linear | None:
    offset, term = expression.as_coeff_Add()
    scale, symbol = term.as_coeff_Mul()
    return Linear(symbol, int(scale), int(offset)) if symbol.is_Symbol else None


class TraceSymbols:
    """The symbols of one finished trace, as formulas over the package's sizes."""

    def __init__(self, inputs: Mapping[str, torch.Tensor], interface: Interface) -> None:
        self._formulas: dict[sympy.Symbol, Size] = {}
        self._shape_env: ShapeEnv | None = None
        self._extents: list[tuple[sympy.Expr, Size]] = []  # as traced, and as stated
        for name, tensor in inputs.items():
            for traced, stated in zip(tensor.shape, interface.inputs[name][1], strict=True):
                if isinstance(traced, torch.SymInt):
                    self._shape_env = traced.node.shape_env
                self._extents.append((sympy.sympify(traced), stated))
        for traced, stated in sorted(self._extents, key=lambda pair: not pair[0].is_Symbol):
            if linear := as_linear(traced):
                solution = floor_quotient(stated - linear.offset, linear.scale)
                self._formulas.setdefault(linear.symbol, solution)

    def formula(self, expression: sympy.Basic) -> Size:
        if self._shape_env is not None:
            expression = self._shape_env.replace(expression)
        if not expression.free_symbols <= self._formulas.keys():
            raise Error(
                f"cannot export: the model depends on {expression}, which no input's shape tells"
            )
        return formula_of(expression, self._formulas)

    def conditions(self) -> Iterator[Size]:
        """All that PyTorch assumed of the sizes."""
        for traced, stated in self._extents:
            yield equal(self.formula(traced), stated)
            if not traced.is_number:
                yield at_most(2, stated)
        if (shape_env := self._shape_env) is None:
            return
        for symbol, bounds in shape_env.var_to_range.items():
            if shape_env.replace(symbol).free_symbols <= self._formulas.keys() and bounds.is_int:
                if bounds.lower.is_Integer:
                    yield at_most(int(bounds.lower), self.formula(symbol))
                if bounds.upper.is_Integer:
                    yield at_most(self.formula(symbol), int(bounds.upper))
        assertions = (x.expr for some in shape_env.deferred_runtime_asserts.values() for x in some)
        for truth in (*(guard.expr for guard in shape_env.guards), *assertions):
            # What depends on data is left to the host, and that has an error of its own.
            if not free_unbacked_symbols(truth):
                yield self.formula(truth)
