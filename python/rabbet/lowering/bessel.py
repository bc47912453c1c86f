"""Bessel functions of orders 0 and 1, as fitted polynomials."""

import functools
import math
from collections.abc import Callable

import torch
from torch import special

from rabbet._native import MapOp
from rabbet.lowering.expr import Expr
from rabbet.lowering.fitting import Function, fitted
from rabbet.lowering.operation import Operation, lowers
from rabbet.lowering.special import on_half_line

aten = torch.ops.aten

# By order.
_I = (special.modified_bessel_i0, special.modified_bessel_i1)
_SCALED_I = (special.i0e, special.i1e)
_K = (special.modified_bessel_k0, special.modified_bessel_k1)
_SCALED_K = (special.scaled_modified_bessel_k0, special.scaled_modified_bessel_k1)
_J = (special.bessel_j0, special.bessel_j1)
_Y = (special.bessel_y0, special.bessel_y1)

# Where series about 0 give way to those about infinity.
_K_BREAK = 2.0
_WAVE_BREAK = 5.0

# Takes an order and x. It is what remains of a function without its zeros, poles and logarithms.
_Smooth = Callable[[int, torch.Tensor], torch.Tensor]


@functools.cache
def _of_square(smooth: _Smooth, order: int) -> Function:
    return lambda square: smooth(order, square.sqrt())


@functools.cache
def _of_inverse(smooth: _Smooth, order: int) -> Function:
    return lambda inverse: smooth(order, 1 / inverse)


def _near_zero(smooth: _Smooth, order: int, x: Expr, limit: float) -> Expr:
    return fitted(_of_square(smooth, order), x * x, 0, limit**2)


def _far_out(smooth: _Smooth, order: int, x: Expr, limit: float) -> Expr:
    return fitted(_of_inverse(smooth, order), 1 / x, 0, 1 / limit)


@functools.cache
def _level_scaled_i(order: int) -> Function:
    return lambda x: _SCALED_I[order](x) * (x + 0.25).sqrt() * ((x + 1) / x) ** order


def _scaled_i(order: int, x: Expr) -> Expr:
    size = abs(x)
    even = on_half_line(_level_scaled_i(order), size) * (size + 0.25).map(MapOp.rsqrt)
    bounded = x.at_least(-1e30).at_most(1e30) + 0.0  # as in eager, -0 gives 0
    return even * (bounded / (abs(bounded) + 1)) if order else even


def _i(order: int, x: Expr) -> Expr:
    return _scaled_i(order, x) * abs(x).exp()


def _i_over_power(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.div(_I[order](x), x**order)


def _smooth_k(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.mul(_K[order](x) + (-1) ** order * x.log() * _I[order](x), x**order)


def _level_scaled_k(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.mul(_SCALED_K[order](x), x.sqrt())


def _k(order: int, x: Expr, scaled: bool = False) -> Expr:
    smooth = _near_zero(_smooth_k, order, x, _K_BREAK)
    logarithmic = x.map(MapOp.log) * _near_zero(_i_over_power, order, x, _K_BREAK)
    near = smooth / x + logarithmic * x if order else smooth - logarithmic
    far = _far_out(_level_scaled_k, order, x, _K_BREAK) * x.map(MapOp.rsqrt)
    near, far = (near * x.exp(), far) if scaled else (near, far * (-x).exp())
    return near.where(x <= _K_BREAK, far).unless(x.eq(0), math.inf)


def _phase_shift(order: int) -> float:
    return (2 * order + 1) * math.pi / 4


def _in_phase(order: int, x: torch.Tensor) -> torch.Tensor:
    phase = x - _phase_shift(order)
    return torch.mul(_J[order](x) * phase.cos() + _Y[order](x) * phase.sin(), x.sqrt())


def _in_quadrature(order: int, x: torch.Tensor) -> torch.Tensor:
    """The 1 keeps the fit's threshold above the noise of this difference."""
    phase = x - _phase_shift(order)
    return 1 + torch.mul(_Y[order](x) * phase.cos() - _J[order](x) * phase.sin(), x.sqrt())


def _waves(order: int, x: Expr) -> tuple[Expr, Expr]:
    """J and Y far from 0, where they are damped waves a quarter of a turn apart."""
    p = _far_out(_in_phase, order, x, _WAVE_BREAK)
    q = _far_out(_in_quadrature, order, x, _WAVE_BREAK) - 1
    phase, damping = x - _phase_shift(order), x.map(MapOp.rsqrt)
    cosine, sine = phase.map(MapOp.cos), phase.map(MapOp.sin)
    return (p * cosine - q * sine) * damping, (p * sine + q * cosine) * damping


def _j_over_power(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.div(_J[order](x), x**order)


def _near_j(order: int, x: Expr) -> Expr:
    even = _near_zero(_j_over_power, order, x, _WAVE_BREAK)
    return even * x if order else even


def _j(order: int, x: Expr) -> Expr:
    far, _ = _waves(order, abs(x))
    return _near_j(order, x).where(abs(x) <= _WAVE_BREAK, far.unless(x < 0, -far) if order else far)


def _smooth_y(order: int, x: torch.Tensor) -> torch.Tensor:
    return torch.mul(_Y[order](x) - 2 / math.pi * x.log() * _J[order](x), x**order)


def _y(order: int, x: Expr) -> Expr:
    smooth = _near_zero(_smooth_y, order, x, _WAVE_BREAK)
    logarithmic = x.map(MapOp.log) * _near_j(order, x) * (2 / math.pi)
    near = (smooth / x if order else smooth) + logarithmic
    return near.where(x <= _WAVE_BREAK, _waves(order, x)[1]).unless(x.eq(0), -math.inf)


def _lower(function: Callable[[int, Expr], Expr], order: int, op: Operation, x: Expr) -> Expr:
    return function(order, op.wide(x))


for _function, _packets in (
    (_i, (aten.i0, aten.special_i1)),
    (_i, (aten.special_modified_bessel_i0, aten.special_modified_bessel_i1)),
    (_scaled_i, (aten.special_i0e, aten.special_i1e)),
    (_k, (aten.special_modified_bessel_k0, aten.special_modified_bessel_k1)),
    (
        functools.partial(_k, scaled=True),
        (aten.special_scaled_modified_bessel_k0, aten.special_scaled_modified_bessel_k1),
    ),
    (_j, (aten.special_bessel_j0, aten.special_bessel_j1)),
    (_y, (aten.special_bessel_y0, aten.special_bessel_y1)),
):
    for _order, _packet in enumerate(_packets):
        lowers(_packet.default)(functools.partial(_lower, _function, _order))


@lowers(aten.special_spherical_bessel_j0.default)
def spherical_j0(op: Operation, x: Expr) -> Expr:
    x = op.wide(x)
    return (x.map(MapOp.sin) / x).unless(x.eq(0), 1).unless(abs(x).eq(math.inf), 0)
