"""Sums, extremes, moments and norms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from rabbet._native import DType, MapOp, ReduceKind
from rabbet.dtypes import is_float
from rabbet.lowering.decomposition import decomposed
from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation, fixed, lowers
from rabbet.lowering.pointwise import truth

aten = torch.ops.aten

Dims = int | Sequence[int] | None


def axes_of(x: Expr, dims: Dims) -> list[int]:
    """No dims means all of them."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(x.axis(dim) for dim in dims) if dims and x.rank else list(range(x.rank))


@lowers(aten.sum.default, aten.sum.dim_IntList)
def total(op: Operation, x: Expr, dims: Dims = None, keep: bool = False, **_dtype: object) -> Expr:
    kind = ReduceKind.max if op.dtype == DType.boolean else ReduceKind.sum
    return x.cast_if_needed(op.dtype).reduce(kind, axes_of(x, dims), keep)


@lowers(aten.prod.default, aten.prod.dim_int)
def prod(op: Operation, x: Expr, dims: Dims = None, keep: bool = False, **_dtype: object) -> Expr:
    kind = ReduceKind.min if op.dtype == DType.boolean else ReduceKind.product
    return x.cast_if_needed(op.dtype).reduce(kind, axes_of(x, dims), keep)


@lowers(aten.mean.default, aten.mean.dim)
def mean(op: Operation, x: Expr, dims: Dims = None, keep: bool = False, **_dtype: object) -> Expr:
    return op.typed(x).mean(axes_of(x, dims), keep)


def _extreme(
    kind: ReduceKind, _op: Operation, x: Expr, dims: Dims = None, keep: bool = False
) -> Expr:
    return x.with_an_axis().reduce(kind, axes_of(x, dims) or [0], keep and x.rank > 0)


def _extreme_and_index(
    kinds: tuple[ReduceKind, ReduceKind], op: Operation, x: Expr, dim: int, keep: bool = False
) -> list[Expr]:
    return [_extreme(kind, op, x, dim, keep) for kind in kinds]


for _name in ("max", "min"):
    _value, _index = ReduceKind[_name], ReduceKind[f"arg{_name}"]
    _whole, _along = getattr(aten, _name).default, getattr(aten, f"a{_name}").default
    lowers(_whole, _along)(functools.partial(_extreme, _value))
    lowers(getattr(aten, f"arg{_name}").default)(functools.partial(_extreme, _index))
    lowers(getattr(aten, _name).dim)(functools.partial(_extreme_and_index, (_value, _index)))


def _quantifier(
    kind: ReduceKind, _op: Operation, x: Expr, dims: Dims = None, keep: bool = False
) -> Expr:
    # Here an empty list of dims means none of them.
    return truth(x).reduce(kind, [] if dims in ([], ()) else axes_of(x, dims), keep)


lowers(aten.any.default, aten.any.dim, aten.any.dims)(
    functools.partial(_quantifier, ReduceKind.max)
)
lowers(aten.all.default, aten.all.dim, aten.all.dims)(
    functools.partial(_quantifier, ReduceKind.min)
)


@lowers(aten.logsumexp.default)
def logsumexp(op: Operation, x: Expr, dims: Dims, keep: bool = False) -> Expr:
    return x.new(op.graph.logsumexp(op.typed(x).value, axes_of(x, dims), keep))


@lowers(aten.var_mean.correction)
def var_mean(
    op: Operation,
    x: Expr,
    dims: Dims = None,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Expr]:
    axes = axes_of(x, dims)
    correction = 1 if correction is None else fixed(correction)
    # On the CPU eager squares these in fp64, where they neither overflow nor vanish.
    uses_f64 = x.dtype in (DType.f32, DType.bf16) and not op.for_gpu
    wide = x.to(DType.f64) if uses_f64 else x.widen()
    variance = x.new(op.graph.variance(wide.value, axes, correction, keepdim))
    mean = wide.mean(axes, keepdim)
    if uses_f64 or x.dtype == DType.f16 or 0 in x.shape:
        return [variance, mean]

    # Eager's running mean of equal values is exact. Their sum may overflow, or round by an amount
    # whose square does.
    largest = wide.reduce(ReduceKind.max, axes, keepdim)
    are_equal = (largest - wide.reduce(ReduceKind.min, axes, keepdim)).eq(0)
    freedom = (wide.like(math.prod(x.shape[axis] for axis in axes)) - correction).at_least(0)
    return [variance.unless(are_equal, 0 / freedom), mean.unless(are_equal, largest)]


@lowers(aten.var.correction)
def var(op: Operation, *args: Any, **kwargs: Any) -> Expr:
    return var_mean(op, *args, **kwargs)[0]


@lowers(aten.std_mean.correction)
def std_mean(op: Operation, *args: Any, **kwargs: Any) -> list[Expr]:
    """PyTorch's decomposition rounds the variance first, which may overflow or vanish."""
    variance, mean = var_mean(op, *args, **kwargs)
    return [variance.map(MapOp.sqrt), mean]


@lowers(aten.std.correction)
def std(op: Operation, *args: Any, **kwargs: Any) -> Expr:
    return std_mean(op, *args, **kwargs)[0]


@lowers(aten.linalg_vector_norm.default)
def vector_norm(
    op: Operation,
    x: Expr,
    order: float = 2,
    dims: Dims = None,
    keep: bool = False,
    **_dtype: object,
) -> Any:
    axes = axes_of(x, dims)
    if not is_float(x.dtype) or order not in (1, 2, math.inf) or 0 in x.shape:
        return decomposed(op)
    x = op.wide(x)
    if order == 2 and any(x.shape[axis] != 1 for axis in axes):
        return (x * x).sum(axes, keep).map(MapOp.sqrt)
    return abs(x).reduce(ReduceKind.max if order == math.inf else ReduceKind.sum, axes, keep)
