"""A table that is zero but for the rows that some tokens name, kept as one row for each token."""

import torch

from rabbet._native import DType, ReduceKind
from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation, lowers

_UNUSED = -1


def last_uses(tokens: torch.Tensor, rows: int) -> torch.Tensor:
    """For each row of the table, the last position of a token that names it, or -1."""
    positions = torch.arange(tokens.numel(), device=tokens.device)
    return positions.new_full((rows,), _UNUSED).scatter_reduce(
        0, tokens.flatten(), positions, "amax"
    )


@lowers(last_uses)
def lower_last_uses(op: Operation, tokens: Expr, rows: int) -> Expr:
    flat = tokens.reshape([-1])
    unused, positions = op.typed(_UNUSED).expand([rows]), op.iota(flat.shape[0])
    return flat.new(
        op.graph.scatter_reduce(ReduceKind.max, unused.value, positions.value, [-1], [flat.value])
    )


def spread_rows(rows: torch.Tensor, uses: torch.Tensor, padding: int) -> torch.Tensor:
    """The table, from the rows at the positions of `last_uses`. The padding's row is zero."""
    is_used = (uses != _UNUSED) & (torch.arange(len(uses), device=uses.device) != padding)
    return rows[uses.clamp(min=0)].where(is_used.unsqueeze(1), 0)


@lowers(spread_rows)
def lower_spread_rows(op: Operation, rows: Expr, uses: Expr, padding: int) -> Expr:
    is_used = uses.ne(_UNUSED) & op.iota(uses.shape[0]).ne(padding)
    inside = uses.at_least(0).at_most(op.typed(rows.shape[0], DType.i64) - 1)
    return rows.new(op.graph.take(rows.value, 0, inside.value)).where(is_used.unsqueeze(1), 0)
