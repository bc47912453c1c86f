"""Turns SymPy's sizes and guards into formulas over a package's sizes. A truth is 0 or 1."""

import functools
import operator
from collections.abc import Callable, Mapping

import sympy
from torch.utils._sympy import functions

from rabbet._native import Error, floor_quotient, larger, smaller
from rabbet.sizes import Size


def less(a: Size, b: Size) -> Size:
    return larger(smaller(b - a, 1), 0)


def at_most(a: Size, b: Size) -> Size:
    return 1 - less(b, a)


def equal(a: Size, b: Size) -> Size:
    return 1 - less(a, b) - less(b, a)


def _modulo(a: Size, b: Size) -> Size:
    return a - floor_quotient(a, b) * b


# Those that take more than two operands are associative.
_OPERATIONS: dict[type, Callable[[Size, Size], Size]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: floor_quotient,
    functions.CleanDiv: floor_quotient,
    **dict.fromkeys([sympy.Mod, functions.Mod, functions.PythonMod], _modulo),
    **dict.fromkeys([sympy.Min, functions.Min, sympy.And], smaller),
    **dict.fromkeys([sympy.Max, functions.Max, sympy.Or], larger),
    sympy.Eq: equal,
    sympy.Ne: lambda a, b: 1 - equal(a, b),
    sympy.Lt: less,
    sympy.Gt: lambda a, b: less(b, a),
    sympy.Le: at_most,
    sympy.Ge: lambda a, b: at_most(b, a),
}


def formula_of(expression: sympy.Basic, symbols: Mapping[sympy.Symbol, Size]) -> Size:
    def convert(part: sympy.Basic) -> Size:
        if part in symbols:
            return symbols[part]
        if part.is_Integer or part in (sympy.true, sympy.false):
            return int(part) if part.is_Integer else int(bool(part))
        if type(part) in _OPERATIONS:
            return functools.reduce(_OPERATIONS[type(part)], map(convert, part.args))
        if isinstance(part, sympy.Not):
            return 1 - convert(part.args[0])
        if isinstance(part, sympy.Pow | functions.PowByNatural):
            base, power = part.args
            if power.is_Integer and power > 0:
                return functools.reduce(operator.mul, [convert(base)] * int(power))
        if isinstance(part, functions.FloorToInt | functions.CeilToInt) and isinstance(
            part.args[0], functions.IntTrueDiv
        ):
            a, b = map(convert, part.args[0].args)
            is_floor = isinstance(part, functions.FloorToInt)
            return floor_quotient(a, b) if is_floor else 0 - floor_quotient(0 - a, b)
        raise Error(
            f"cannot export: the model's sizes depend on {expression}, and a package computes "
            "sizes with whole numbers only"
        )

    return convert(expression)
