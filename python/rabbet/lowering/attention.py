"""Attention as two products with a softmax between them, which the planner makes one kernel."""

import math

import torch

from rabbet._native import DType
from rabbet.lowering.expr import Expr
from rabbet.lowering.normalization import softmax_or_zeros
from rabbet.lowering.operation import Operation, lowers

Tensor = torch.Tensor

# Up to this many queries that share their keys become the rows of one product.
_MOST_PACKED_QUERIES = 128


@torch.library.custom_op("rabbet::attention", mutates_args=())
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    order: list[int],
) -> Tensor:
    """`scaled_dot_product_attention` of [batch, heads, length, size], which tracing keeps whole.

    `order` lists the result's axes from the outermost in memory.
    """
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=is_causal, scale=scale, enable_gqa=True
    )
    return _empty_result(query, key, value, mask, is_causal, scale, order).copy_(result)


def _empty_result(query: Tensor, _key: Tensor, value: Tensor, *rest: object) -> Tensor:
    order = rest[-1]
    assert isinstance(order, list)
    shape = (*query.shape[:3], value.size(3))
    return torch.empty_permuted(shape, order, dtype=query.dtype, device=query.device)


attention.register_fake(_empty_result)


def _repeated(x: Expr, count: int) -> Expr:
    batch, heads, *inner = x.shape
    return x.unsqueeze(2).expand([batch, heads, count, *inner]).reshape([batch, -1, *inner])


def _packed(x: Expr, group: int, length: int) -> Expr:
    """The heads of each group, one after another along the rows. A broadcast stays one."""
    batch, heads, rows, columns = x.shape
    if heads == 1 and rows == 1:
        return x
    grouped = x.reshape([batch, -1, 1 if heads == 1 else group, rows, columns])
    return grouped.expand([batch, -1, group, length, columns]).reshape(
        [batch, -1, group * length, columns]
    )


def _hide(scores: Expr, mask: Expr) -> Expr:
    return scores.where(mask, -math.inf) if mask.dtype == DType.boolean else scores + mask


@lowers(torch.ops.rabbet.attention.default)
def lower_attention(
    op: Operation,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    is_causal: bool,
    scale: float,
    _order: list[int],
) -> Expr:
    (_, heads, length, _), (_, key_heads, key_length, _) = query.shape, key.shape
    assert isinstance(heads, int) and isinstance(key_heads, int)
    group = heads // key_heads
    if is_causal:
        mask = op.iota(key_length) <= op.iota(length).unsqueeze(1)
    if mask is not None:
        mask = mask.reshape([*[1] * (4 - mask.rank), *mask.shape])
    if group > 1 and isinstance(length, int) and group * length <= _MOST_PACKED_QUERIES:
        query = _packed(query, group, length)
        mask = None if mask is None else _packed(mask, group, length)
    elif group > 1:
        key, value = _repeated(key, group), _repeated(value, group)

    keys = op.graph.transpose(key.value, -2, -1)
    scores = query.new(op.graph.matmul(query.value, keys, DType.f32)) * scale
    weights = softmax_or_zeros(scores if mask is None else _hide(scores, mask), -1).to(value.dtype)
    return value.new(op.graph.matmul(weights.value, value.value, None)).reshape(op.shape)
