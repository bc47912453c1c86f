"""Chebyshev polynomials of the four kinds, with a degree for each element."""

import dataclasses
import functools
import math

import torch

from rabbet._native import DType, MapOp
from rabbet.lowering.expr import Expr, Operand
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten

_HIGHEST_BY_RECURRENCE = 8


@dataclasses.dataclass(frozen=True)
class _Kind:
    """At cos(t), its polynomial of degree n is wave((n + shift) t) / wave(shift t)."""

    is_sine: bool  # or else the wave is a cosine
    shift: float
    linear: tuple[int, int]  # the slope and the constant of its polynomial of degree 1
    mirror: str  # the kind that it becomes for -x, apart from a sign


_KINDS = {
    "t": _Kind(False, 0, (1, 0), "t"),
    "u": _Kind(True, 1, (2, 0), "u"),
    "v": _Kind(False, 0.5, (2, -1), "w"),
    "w": _Kind(True, 0.5, (2, 1), "v"),
}


def _by_recurrence(kind: _Kind, x: Expr, n: Expr) -> Expr:
    before, last = x.like(1), x * kind.linear[0] + kind.linear[1]
    result = before.where(n >= 0, 0)
    for degree in range(1, _HIGHEST_BY_RECURRENCE + 1):
        result = last.where(n.eq(degree), result)
        before, last = last, (x + x) * last - before
    return result


def _in_closed_form(kind: _Kind, size: Expr, n: Expr) -> Expr:
    """At a point that is not negative. Beyond 1 the waves are hyperbolic."""
    wave, t = MapOp.sin if kind.is_sine else MapOp.cos, size.map(MapOp.acos)
    inside = ((n + kind.shift) * t).map(wave) / (t * kind.shift).map(wave)

    def without_growth(u: Expr) -> Expr:
        """A multiple of wave(u) / exp(u), which cannot overflow."""
        return (u * -2).map(MapOp.expm1) + (0 if kind.is_sine else 2)

    u = size.map(MapOp.acosh)
    outside = (n * u).exp() * (
        without_growth((n + kind.shift) * u) / without_growth(u * kind.shift)
    )
    at_one = n / kind.shift + 1 if kind.is_sine else 1
    return inside.where(size < 1, outside).unless(size.eq(1), at_one)


def _of_high_degree(kind: _Kind, x: Expr, n: Expr) -> Expr:
    mirrored = _in_closed_form(_KINDS[kind.mirror], abs(x), n)
    mirrored = mirrored.where(n.map(MapOp.rem, 2).eq(0), -mirrored)
    return mirrored.where(x < 0, _in_closed_form(kind, abs(x), n))


def _polynomial(
    kind: _Kind, is_shifted: bool, op: Operation, point: Operand, degree: Operand
) -> Expr:
    x, n = op.wide(point), op.wide(degree).map(MapOp.trunc)
    x = x + x - 1 if is_shifted else x
    # The closed forms magnify their argument's error by the degree.
    long_x, long_n = x.to(DType.f64), n.to(DType.f64)
    # Eager's recurrence subtracts two infinities, two steps after it has overflowed.
    earlier = abs(_of_high_degree(kind, long_x, long_n - 2).cast(x.dtype))
    high = (
        _of_high_degree(kind, long_x, long_n).cast(x.dtype).unless(earlier.eq(math.inf), math.nan)
    )
    return high.where(n > _HIGHEST_BY_RECURRENCE, _by_recurrence(kind, x, n)).expand(op.shape)


for _letter, _kind in _KINDS.items():
    for _prefix in ("", "shifted_"):
        _packet = getattr(aten, f"special_{_prefix}chebyshev_polynomial_{_letter}")
        lowers(_packet.default, _packet.x_scalar, _packet.n_scalar)(
            functools.partial(_polynomial, _kind, bool(_prefix))
        )
