"""Operations that make a tensor out of numbers."""

import functools
from typing import Any

import torch

from rabbet._native import DType
from rabbet.lowering.decomposition import decomposed
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, lowers
from rabbet.sizes import Size

aten = torch.ops.aten


def _filled(value: Operand, op: Operation, *_shape: object, **_options: object) -> Expr:
    return op.rounded(value).expand(op.shape)


lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)(
    functools.partial(_filled, 1)
)
lowers(
    aten.zeros.default,
    aten.zeros_like.default,
    aten.new_zeros.default,
    aten.zero.default,
    # An empty tensor may hold anything.
    aten.empty.memory_format,
    aten.empty_like.default,
    aten.empty_permuted.default,
    aten.new_empty.default,
)(functools.partial(_filled, 0))


@lowers(aten.empty_strided.default, aten.new_empty_strided.default)
def empty_strided(op: Operation, *_layout: object, **_options: object) -> Expr:
    if op.tensors.overlaps(op.results[0]):
        raise Declined("its elements may share memory")
    return _filled(0, op)


@lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def full(op: Operation, _shape: object, value: Operand, **_options: object) -> Expr:
    return _filled(value, op)


@lowers(aten.new_full.default)
def new_full(op: Operation, _x: Expr, _shape: object, value: Operand, **_options: object) -> Expr:
    return _filled(value, op)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(op: Operation, value: Operand, **_options: object) -> Expr:
    return _filled(value, op)


@lowers(aten.arange.start, aten.arange.start_step)
def arange_from(
    op: Operation, start: Operand, _end: object, step: Operand = 1, **_options: object
) -> Expr:
    whole = isinstance(start, Size) and isinstance(step, Size)
    if not whole and not op.results[0].is_floating_point():
        raise Declined("it counts integers in fractional steps")
    steps = op.iota(op.shape[0]).to(DType.i64 if whole else DType.f64).scaled(step)
    return (steps if start == 0 else steps + start).cast(op.dtype)


@lowers(aten.arange.default)
def arange(op: Operation, end: object, **_options: object) -> Expr:
    return arange_from(op, 0, end, 1)


@lowers(
    *(
        getattr(packet, overload)
        for packet in (aten.linspace, aten.logspace)
        for overload in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    )
)
def evenly_spaced(op: Operation, *_arguments: object, **_options: object) -> Any:
    if not op.results[0].is_floating_point():
        raise Declined("its integers depend on how eager rounds the steps")
    return decomposed(op)
