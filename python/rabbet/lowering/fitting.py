"""Polynomials that stand in for smooth functions, fitted to PyTorch's own float64 results."""

import functools
import math
from collections.abc import Callable

import torch
from torch.utils._python_dispatch import _disable_current_modes

from rabbet._native import DType
from rabbet.lowering.expr import Declined, Expr

Function = Callable[[torch.Tensor], torch.Tensor]

_SAMPLES = 128
# A series ends where its terms fall below this share of the largest. In f64 that is just above
# the noise in the samples.
_NEGLIGIBLE = {DType.f32: 2e-8, DType.f64: 3e-16}
# Horner's rule is used while it loses no more than this factor to cancellation.
_MOST_CANCELLATION = 3


@functools.cache
def _chebyshev_series(function: Function, low: float, high: float, dtype: DType) -> list[float]:
    def cosine(sample: int, order: int) -> float:
        return math.cos(math.pi * ((2 * sample + 1) * order % (4 * _SAMPLES)) / (2 * _SAMPLES))

    points = [low + (high - low) * (1 + cosine(i, 1)) / 2 for i in range(_SAMPLES)]
    with _disable_current_modes():
        values = function(torch.tensor(points, dtype=torch.float64, device="cpu")).tolist()
    series: list[float] = []
    for order in range(_SAMPLES):
        total = math.fsum(value * cosine(i, order) for i, value in enumerate(values))
        series.append(total * (2 if order else 1) / _SAMPLES)
        if order > 3 and max(map(abs, series[-3:])) < _NEGLIGIBLE[dtype] * max(map(abs, series)):
            return series[:-3]
    raise Declined("no polynomial fits PyTorch's function")


def _in_powers(series: list[float]) -> list[float]:
    """The same polynomial by its coefficients of 1, t, t * t and so on."""
    rows = [[1], [0, 1]]  # of the Chebyshev polynomials
    while len(rows) < len(series):
        rows.append([2 * a - b for a, b in zip([0, *rows[-1]], [*rows[-2], 0, 0], strict=True)])
    return [
        math.fsum(series[order] * rows[order][power] for order in range(power, len(series)))
        for power in range(len(series))
    ]


def polynomial(x: Expr, coefficients: list[float]) -> Expr:
    """The coefficients start with the constant term."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def fitted(function: Function, x: Expr, low: float, high: float) -> Expr:
    """`function` at `x`, which lies between `low` and `high` and is an f32 or an f64.

    The error is a few roundings of the function's largest value there, so a function that must
    keep its relative accuracy is first divided by whatever makes it nearly level.
    """
    series = _chebyshev_series(function, low, high, x.dtype)
    t = x * (2 / (high - low)) - (high + low) / (high - low)
    powers = _in_powers(series)
    if sum(map(abs, powers)) <= _MOST_CANCELLATION * sum(map(abs, series)):
        return polynomial(t, powers)
    # Clenshaw's recurrence.
    last, before = t.like(series[-1]), t.like(0)
    for coefficient in reversed(series[1:-1]):
        last, before = (t + t) * last + (coefficient - before), last
    return t * last + (series[0] - before)
