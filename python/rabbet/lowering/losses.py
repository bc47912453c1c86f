"""The negative log-likelihood loss and its gradient."""

import torch

from rabbet._native import DType, MapOp
from rabbet.lowering.expr import Expr, Operand
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten

_NONE, _MEAN = 0, 1  # the third kind of reduction is the sum


def _classes(x: Expr, target: Expr, ignore_index: Operand) -> tuple[Expr, Expr]:
    """Each row's class, with 0 in place of an ignored one, and whether the row counts."""
    target = target.to(DType.i64).reshape(x.shape[:-1])
    counts = target.ne(ignore_index)
    return target.where(counts, 0), counts


def _row_weights(op: Operation, weight: Expr | None, classes: Expr) -> Expr:
    if weight is None:
        return op.wide(1)
    return op.wide(weight.new(op.graph.take(weight.value, 0, classes.value)))


@lowers(aten.nll_loss_forward.default)
def nll_loss(
    op: Operation, x: Expr, target: Expr, weight: Expr | None, reduction: int, ignore_index: Operand
) -> list[Expr]:
    classes, counts = _classes(x, target, ignore_index)
    picked = x.new(op.graph.take_along(x.value, -1, classes.unsqueeze(-1).value)).squeeze(-1)
    weights = _row_weights(op, weight, classes)
    losses = (-op.wide(picked) * weights).where(counts, 0)
    if reduction == _NONE and x.rank > 1:
        return [losses, op.wide(0)]
    rows = list(range(losses.rank))
    loss, total_weight = losses.sum(rows, False), weights.where(counts, 0).sum(rows, False)
    return [loss / total_weight if reduction == _MEAN else loss, total_weight]


@lowers(aten.nll_loss_backward.default)
def nll_loss_backward(
    op: Operation,
    gradient: Expr,
    x: Expr,
    target: Expr,
    weight: Expr | None,
    reduction: int,
    ignore_index: Operand,
    total_weight: Expr,
) -> Expr:
    classes, counts = _classes(x, target, ignore_index)
    slope = -op.wide(gradient) * _row_weights(op, weight, classes)
    slope = (slope / total_weight if reduction == _MEAN else slope).where(counts, 0)
    columns = x.shape[-1]
    hit = op.iota(columns).eq(classes.map(MapOp.checked_index, columns).unsqueeze(-1))
    return slope.unsqueeze(-1).where(hit, 0)
