"""Gives attention's operands, of any rank, the axes [batch, heads, length, size]."""

from collections.abc import Sequence

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

Tensor = torch.Tensor


def result_batch(query: Tensor, key: Tensor, value: Tensor) -> Sequence[int]:
    """The result's axes before the last two. Fewer heads of keys serve groups of queries."""
    shapes = [tuple(x.shape[:-2]) for x in (query, key, value)]
    if query.dim() > 2 and not statically_known_true(query.size(-3) == 1):
        shapes = [(*shape[:-1], query.size(-3)) for shape in shapes]
    batch: Sequence[int] = torch.broadcast_shapes(*shapes)
    return batch


def with_four_axes(x: Tensor, result_shape: Sequence[int]) -> Tensor:
    """The batch is broadcast to the result's. A result of under four axes has one head."""
    rank = len(result_shape)
    if x.dim() < rank:
        x = x[(None,) * (rank - x.dim())]
    if rank < 4:
        x = x.unsqueeze(-3)
    batch = result_shape[: -2 if rank < 4 else -3] or (1,)
    if x.dim() == 4 and statically_known_true(x.size(0) == batch[0]):
        return x
    return x.expand(*batch, *x.shape[-3:]).flatten(0, -4)
