"""Running totals."""

import functools

import torch

from rabbet._native import DType, ScanKind
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten


def _scan(op: Operation, kind: ScanKind, x: Expr, dim: int) -> Expr:
    if op.for_sycl:
        raise Declined("the SYCL target has no kernel for running totals")
    return x.new(op.graph.scan(kind, x.value, x.axis(dim))) if x.rank else x


def _accumulated(op: Operation, kind: ScanKind, x: Expr, dim: int) -> Expr:
    """On the CPU eager accumulates fp32 in fp64."""
    return _scan(op, kind, x.to(DType.f64) if op.dtype == DType.f32 and not op.for_gpu else x, dim)


def _arithmetic(kind: ScanKind, op: Operation, x: Expr, dim: int, **_dtype: object) -> Expr:
    x = x.cast_if_needed(op.dtype)
    if op.dtype == DType.boolean:
        return _scan(op, ScanKind.cummax if kind == ScanKind.cumsum else ScanKind.cummin, x, dim)
    return _accumulated(op, kind, x, dim)


lowers(aten.cumsum.default)(functools.partial(_arithmetic, ScanKind.cumsum))
lowers(aten.cumprod.default)(functools.partial(_arithmetic, ScanKind.cumprod))


def _extremes(kind: ScanKind, op: Operation, x: Expr, dim: int) -> list[Expr]:
    """The index is that of the last element so far to equal the extreme, or of the last NaN."""
    if not x.rank:
        return [x, op.typed(0, DType.i64)]
    axis = x.axis(dim)
    x = x.cast(x.dtype).widen()
    extremes = _scan(op, kind, x, axis)
    extent = x.shape[axis]
    position = op.iota(extent).along(axis, x.rank)
    if isinstance(extent, int) and extent < 2**31:
        position = position.to(DType.i32)
    return [extremes, _scan(op, ScanKind.cummax, position.where(x.eq(extremes) | x.ne(x), 0), axis)]


lowers(aten.cummax.default)(functools.partial(_extremes, ScanKind.cummax))
lowers(aten.cummin.default)(functools.partial(_extremes, ScanKind.cummin))


@lowers(aten.logcumsumexp.default, aten._logcumsumexp.default)
def logcumsumexp(op: Operation, x: Expr, dim: int) -> Expr:
    if not op.results[0].is_floating_point():
        raise Declined("eager takes only floats")
    return _accumulated(op, ScanKind.logcumsumexp, x, dim)
