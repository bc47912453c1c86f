"""Positions in sorted sequences."""

from typing import Any

import torch
from torch.fx.node import map_arg

from rabbet._native import DType
from rabbet.dtypes import DTYPES
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten


def _bisect(op: Operation, sequence: Expr, values: Operand, right: bool) -> Expr:
    """Takes eager's steps, so it ends where eager does even among NaNs or unsorted elements."""
    length = sequence.shape[-1]
    if not isinstance(length, int):
        raise Declined("the length of its sequence changes, and with it the number of steps")
    operands: Any = map_arg(op.node.args[:2], lambda node: node.meta["val"])
    common = DTYPES[torch.result_type(*operands)]
    sequence = sequence.cast(common)
    if isinstance(values, Expr):
        values = values.cast(common)
    else:
        values = op.typed(values, DType.f64 if isinstance(values, float) else DType.i64).cast(
            common
        )
    take = op.graph.take if sequence.rank == 1 else op.graph.take_along
    start, end = (op.typed(bound, DType.i64).expand(op.shape) for bound in (0, length))
    for _ in range(length.bit_length()):
        # Where the search has ended, the middle is its start.
        middle = (start + end) >> 1
        element = sequence.new(take(sequence.value, -1, middle.at_most(length - 1).value))
        is_past = element > values if right else element >= values
        start, end = start.where(is_past, (middle + 1).at_most(end)), middle.where(is_past, end)
    return start


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    op: Operation,
    sequence: Expr,
    values: Operand,
    right: bool = False,
    side: str | None = None,
    sorter: Expr | None = None,
    **_out_int32: bool,
) -> Expr:
    if side not in (None, "right") and (side != "left" or right):
        raise Declined("eager refuses its side")
    if sorter is not None:
        sequence = sequence.new(op.graph.take_along(sequence.value, -1, sorter.value))
    return _bisect(op, sequence, values, right or side == "right")


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(
    op: Operation, values: Operand, boundaries: Expr, right: bool = False, **_out_int32: bool
) -> Expr:
    if boundaries.rank != 1:
        raise Declined("eager takes only a vector of boundaries")
    return _bisect(op, boundaries, values, right)
