"""Softmax and the norms over the last axes, with their gradients."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch

from rabbet._native import DType, ReduceKind, Value
from rabbet.dtypes import TORCH_DTYPES, compute_type
from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation, fixed, lowers
from rabbet.lowering.reductions import axes_of
from rabbet.sizes import Size

aten = torch.ops.aten

_T = TypeVar("_T", Expr, torch.Tensor)


def _value(x: Expr | None) -> Value | None:
    return None if x is None else x.value


@lowers(aten._softmax.default)
def softmax(op: Operation, x: Expr, dim: int, _to_float: bool = False) -> Expr:
    return x.new(op.graph.softmax(op.typed(x).with_an_axis().value, dim)).reshape(x.shape)


@lowers(aten._log_softmax.default)
def log_softmax(op: Operation, x: Expr, dim: int, _to_float: bool) -> Expr:
    return x.new(op.graph.log_softmax(op.typed(x).with_an_axis().value, dim)).reshape(x.shape)


def softmax_or_zeros(x: Expr, dim: int) -> Expr:
    """A row that is all masked gives zeros."""
    if 0 in x.shape:
        return x
    wide = x.with_an_axis().widen()
    is_masked = wide.reduce(ReduceKind.max, [dim]).eq(-math.inf)
    return x.new(x.graph.softmax(wide.value, dim)).unless(is_masked, 0).reshape(x.shape)


@lowers(aten._safe_softmax.default)
def safe_softmax(op: Operation, x: Expr, dim: int, _dtype: object = None) -> Expr:
    return softmax_or_zeros(x.cast_if_needed(op.dtype), dim)


@lowers(aten._softmax_backward_data.default)
def softmax_backward(op: Operation, gradient: Expr, output: Expr, dim: int, _dtype: object) -> Expr:
    dy, y = op.wide(gradient), op.wide(output)
    return y * (dy - (dy * y).sum(axes_of(y, dim)))


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_backward(
    op: Operation, gradient: Expr, output: Expr, dim: int, _dtype: object
) -> Expr:
    dy = op.wide(gradient)
    return dy - op.wide(output).exp() * dy.sum(axes_of(dy, dim))


@lowers(aten.native_layer_norm.default)
def layer_norm(
    op: Operation,
    x: Expr,
    shape: Sequence[Size],
    weight: Expr | None,
    bias: Expr | None,
    epsilon: float,
) -> list[Expr]:
    results = op.graph.layer_norm(x.value, len(shape), _value(weight), _value(bias), fixed(epsilon))
    return [x.new(result) for result in results]


def normalized(
    x: torch.Tensor,
    mean: torch.Tensor | None,
    rstd: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    """A layer norm's result, or with no mean an RMS norm's, given its statistics."""
    return _normalized(x.to(rstd.dtype), mean, rstd, weight, bias).to(x.dtype)


def _normalized(x: _T, mean: _T | None, rstd: _T, weight: _T | None, bias: _T | None) -> _T:
    y = (x if mean is None else x - mean) * rstd
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@lowers(normalized)
def lower_normalized(
    _op: Operation, x: Expr, mean: Expr | None, rstd: Expr, weight: Expr | None, bias: Expr | None
) -> Expr:
    return _normalized(x.widen(), mean, rstd, weight, bias)


def _split_axes(x: Expr, shape: Sequence[Size]) -> tuple[list[int], list[int]]:
    """The axes that count rows, and those that are normalised."""
    axes = list(range(x.rank))
    return axes[: -len(shape)], axes[-len(shape) :]


@lowers(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    _op: Operation,
    gradient: Expr,
    x: Expr,
    shape: Sequence[Size],
    mean: Expr,
    rstd: Expr,
    weight: Expr | None,
    _bias: Expr | None,
    _wanted: Sequence[bool],
) -> list[Expr]:
    outer, inner = _split_axes(x, shape)
    dy = gradient.widen()
    normal = (x.widen() - mean) * rstd
    of_parameters = [(dy * normal).sum(outer, keep=False), dy.sum(outer, keep=False)]
    scaled = dy if weight is None else dy * weight
    level, slope, centred = scaled.mean(inner), (scaled * normal).mean(inner), normal
    if x.dtype == DType.f32:
        # The saved mean is rounded, by an amount that counts in a row of close elements.
        drift = normal.mean(inner)
        slope, centred = slope - drift * level, normal - drift
    dx = (scaled - level - centred * slope) * rstd
    return [dx, *of_parameters]


@lowers(aten._fused_rms_norm.default)
def rms_norm(
    op: Operation, x: Expr, shape: Sequence[Size], weight: Expr | None, epsilon: float | None
) -> list[Expr]:
    if epsilon is None:
        epsilon = torch.finfo(TORCH_DTYPES[compute_type(x.dtype)]).eps
    result, _, rstd = op.graph.rms_norm(x.value, len(shape), _value(weight), fixed(epsilon))
    return [x.new(result), x.new(rstd)]


@lowers(aten._fused_rms_norm_backward.default)
def rms_norm_backward(
    _op: Operation,
    gradient: Expr,
    x: Expr,
    shape: Sequence[Size],
    rstd: Expr,
    weight: Expr | None,
    _wanted: Sequence[bool],
) -> list[Expr]:
    outer, inner = _split_axes(x, shape)
    dy = gradient.widen()
    normal = x.widen() * rstd
    of_weight = (dy * normal).sum(outer, keep=False)
    scaled = dy if weight is None else dy * weight
    dx = (scaled - normal * (scaled * normal).mean(inner)) * rstd
    return [dx, of_weight]
