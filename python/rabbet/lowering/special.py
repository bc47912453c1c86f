"""Relatives of the error function and of the gamma function, most as fitted polynomials."""

import functools
import math
from fractions import Fraction

import torch

from rabbet._native import DType, MapOp
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.fitting import Function, fitted, polynomial
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten

_KNEE = 4.0
_ZETA_TERMS = 10
_HIGHEST_POLYGAMMA = 6  # beyond it the fit loses digits


def on_half_line(function: Function, x: Expr) -> Expr:
    """A function of x >= 0 that tends to a limit, by a fit in a variable that runs from 1 to 0."""
    return fitted(_of_squeezed(function), _KNEE / (x + _KNEE), 0, 1)


@functools.cache
def _of_squeezed(function: Function) -> Function:
    return lambda s: function(_KNEE * (1 - s) / s)


def _level_erfcx(x: torch.Tensor) -> torch.Tensor:
    level: torch.Tensor = torch.special.erfcx(x) * (x + 0.5)
    return level


@lowers(aten.special_erfcx.default)
def erfcx(op: Operation, x: Expr) -> Expr:
    x = op.wide(x)
    positive = on_half_line(_level_erfcx, abs(x)) / (abs(x) + 0.5)
    return positive.unless(x < 0, (x * x).exp() * 2 - positive)


def _level_erfinv(inverse_root: torch.Tensor) -> torch.Tensor:
    w = inverse_root**-2 - _KNEE
    x = torch.sqrt(-torch.expm1(-w))
    # In the tail x has rounded to 1, but its distance from 1 is known.
    tail = -torch.special.ndtri(torch.exp(-w) / (2 * (1 + x))) / math.sqrt(2)
    return torch.where(x < 0.5, torch.erfinv(x), tail) / x * inverse_root


def _inverse_erf(x: Expr, gap: Expr, widest: float) -> Expr:
    """`gap` is 1 - x * x without the cancellation. It is 0, or at least exp(-widest)."""
    root = (_KNEE - gap.map(MapOp.log)).map(MapOp.sqrt)
    level = fitted(_level_erfinv, 1 / root, (widest + _KNEE) ** -0.5, _KNEE**-0.5)
    return x * (level * root).unless(gap.eq(0), math.inf)


@lowers(aten.erfinv.default)
def erfinv(op: Operation, x: Expr) -> Expr:
    x = op.wide(x)
    return _inverse_erf(x, (1 - x) * (x + 1), widest=37 if x.dtype == DType.f64 else 17)


@lowers(aten.special_ndtri.default)
def ndtri(op: Operation, p: Expr) -> Expr:
    p = op.wide(p)
    # In f64 the fit ends with the normal numbers, where its samples would lose their digits. It
    # is good to 1e-12 for the subnormal ones.
    widest = 708 if p.dtype == DType.f64 else 103
    return _inverse_erf(p + p - 1, p * (1 - p) * 4, widest) * math.sqrt(2)


def _cotangent_of_pi_times(x: Expr) -> Expr:
    return 1 / ((x - x.map(MapOp.round)) * math.pi).map(MapOp.tan)


def _is_whole(x: Expr) -> Expr:
    return x.eq(x.map(MapOp.round))


def _digamma_beyond_log(x: torch.Tensor) -> torch.Tensor:
    """The 1 keeps the fit's threshold above the noise of this difference."""
    return 1 + torch.digamma(x + 1) - torch.log(x + 1)


@lowers(aten.digamma.default)
def digamma(op: Operation, x: Expr) -> Expr:
    x = op.wide(x)
    # This is digamma(|x| + 1), which is one step from x, or else its reflection.
    above = (abs(x) + 1).map(MapOp.log) + (on_half_line(_digamma_beyond_log, abs(x)) - 1)
    reflected = (above - _cotangent_of_pi_times(x) * math.pi).unless(_is_whole(x), math.nan)
    return reflected.where(x < 0, above - 1 / x)


@functools.cache
def _bernoulli(index: int) -> Fraction:
    """Bernoulli's number over the factorial of its index."""
    earlier = (_bernoulli(i) / math.factorial(index - i + 1) for i in range(index))
    return -sum(earlier, Fraction(0)) if index else Fraction(1)


def _zeta_from_positive(power: Expr, start: Expr) -> Expr:
    """The first terms one by one, and the rest by Euler and Maclaurin's formula."""
    terms = [(start + k).map(MapOp.pow, -power) for k in range(_ZETA_TERMS)]
    total, last, end = sum(terms[1:], terms[0]), terms[-1], start + (_ZETA_TERMS - 1)
    rest, slope = last * end / (power - 1) - last * 0.5, last * power / end
    for order in range(2, 2 * _ZETA_TERMS + 1, 2):
        rest = rest + slope * float(_bernoulli(order))
        slope = slope * ((power + (order - 1)) / end) * ((power + order) / end)
    return (total + rest).unless(last < total * 2**-53, total)


@lowers(aten.special_zeta.default, aten.special_zeta.self_scalar, aten.special_zeta.other_scalar)
def zeta(op: Operation, exponent: Operand, offset: Operand) -> Expr:
    # On the CPU eager sums in fp64.
    power, start = (
        op.wide(x) if op.for_gpu else op.wide(x).to(DType.f64) for x in (exponent, offset)
    )
    is_negative, fraction = start < 0, start - start.map(MapOp.floor)
    positive = _zeta_from_positive(power, fraction.where(is_negative, start))
    # The terms below 0 are those of one such series that another lacks.
    surplus = _zeta_from_positive(power, 1 - start).unless(power.eq(math.inf), 0)
    below = _zeta_from_positive(power, 1 - fraction) - surplus
    below = below.where(_is_whole(power * 0.5), -below).where(_is_whole(power), math.nan)
    total = (positive + below).where(is_negative, positive)
    total = total.unless((start <= 0) & _is_whole(start), math.inf)
    return total.unless(power < 1, math.nan).unless(power.eq(1), math.inf)


@functools.cache
def _level_zeta(power: int) -> Function:
    return lambda x: torch.special.zeta(power, x + 1) * (x + 1) ** (power - 1)


def _sum_over_integers(power: int, x: Expr) -> Expr:
    """The sum of (x + k) ** -power over all integers k. For a power of 1 it is pi cot(pi x), and
    each further one is a derivative, which is a polynomial in that cotangent."""
    terms = [0.0, math.pi]
    for order in range(1, power):
        slopes = [degree * term * math.pi / order for degree, term in enumerate(terms)][1:]
        terms = [a + b for a, b in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    return polynomial(_cotangent_of_pi_times(x), terms)


@lowers(aten.polygamma.default)
def polygamma(op: Operation, order: int, x: Expr) -> Expr:
    if order == 0:
        return digamma(op, x)
    if not isinstance(order, int) or not 0 < order <= _HIGHEST_POLYGAMMA:
        raise Declined(f"its order is not between 0 and {_HIGHEST_POLYGAMMA}")
    x, power = op.wide(x), order + 1
    # Hurwitz's zeta(power, |x| + 1), which is one step from x, or else its reflection.
    above = on_half_line(_level_zeta(power), abs(x)) * math.prod(
        [1 / (abs(x) + 1)] * order, start=x.like(1)
    )
    positive = above + math.prod([1 / x] * power, start=x.like(1))
    if order == 1:  # eager's formula, which is large but finite at the negative integers
        sine = (x * math.pi).map(MapOp.sin)
        return positive.unless(x < 0, math.pi**2 / (sine * sine) - above)
    reflected = _sum_over_integers(power, x) - above * (-1) ** power
    total = positive.unless(x < 0, reflected).unless((x <= 0) & _is_whole(x), math.inf)
    return total * float((-1) ** power * math.factorial(order))
