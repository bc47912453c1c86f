"""Shifts of integers."""

import functools

import torch

from rabbet._native import DType, MapOp
from rabbet.dtypes import is_float
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten


def _shift(kind: MapOp, op: Operation, value: Operand, count: Operand) -> Expr:
    if is_float(op.dtype) or op.dtype == DType.boolean:
        raise Declined("it shifts what is not an integer")
    return op.typed(value).map(kind, count)


for _kind, _operator, _function in (
    (MapOp.shift_left, aten.__lshift__, aten.bitwise_left_shift),
    (MapOp.shift_right, aten.__rshift__, aten.bitwise_right_shift),
):
    lowers(
        _operator.Scalar,
        _operator.Tensor,
        _function.Tensor,
        _function.Tensor_Scalar,
        _function.Scalar_Tensor,
    )(functools.partial(_shift, _kind))
