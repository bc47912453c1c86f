"""Attention as two products with a softmax between them, which the planner makes one kernel."""

import math

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rabbet._native import DType, MapOp, ReduceKind
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.normalization import softmax_or_zeros
from rabbet.lowering.operation import Operation, lowers

Tensor = torch.Tensor

# Up to this many queries that share their keys become the rows of one product.
_MOST_PACKED = 128
ALIGNED_ELEMENTS = 8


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
    if mask is not None and (group := query.size(1) // key.size(1)) > 1:
        # Without cuDNN, PyTorch would store the scores of grouped heads.
        key, value = (x.repeat_interleave(group, 1) for x in (key, value))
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
OWN_ATTENTION = torch.ops.rabbet.attention.default


def has_aligned_lines(x: Tensor) -> bool:
    """Whether Hopper's kernel reads the operand in place, along its heads or along its length."""
    *outer, rows, columns = x.stride()
    return any(
        statically_known_true(inner == 1)
        and all(
            statically_known_true(step % ALIGNED_ELEMENTS == 0)
            for step in (line, x.storage_offset(), *outer)
        )
        for inner, line in ((columns, rows), (rows, columns))
    )


def masked(scores: Expr, mask: Expr) -> Expr:
    """A boolean mask is true where it shows a score. Any other is added."""
    return scores.where(mask, -math.inf) if mask.dtype == DType.boolean else scores + mask


def causal_mask(op: Operation, query: Expr, key: Expr) -> Expr:
    return op.iota(key.shape[2]) <= op.iota(query.shape[2]).unsqueeze(1)


class Scores:
    """Those of one attention, in fp32. Few queries that share their keys are packed into rows."""

    def __init__(self, op: Operation, query: Expr, key: Expr, scale: float | Expr) -> None:
        self._batch, self._heads, self._length, _ = query.shape
        key_heads = key.shape[1]
        if not (isinstance(self._heads, int) and isinstance(key_heads, int)):
            raise Declined("the number of heads changes from call to call")
        self._group = self._heads // key_heads
        is_short = isinstance(self._length, int) and self._length * self._group <= _MOST_PACKED
        self._is_packed = self._group > 1 and is_short
        keys = op.graph.transpose(self._for_each_product(key).value, -2, -1)
        products = op.graph.matmul(self._packed(query).value, keys, DType.f32)
        self._scores = query.new(products) * scale

    def by_head(self) -> Expr:
        """[batch, heads, queries, keys]"""
        return self._unpacked(self._scores)

    def replace(self, by_head: Expr) -> None:
        self._scores = by_head.reshape(self._scores.shape)

    def hide(self, mask: Expr) -> None:
        mask = self._packed(mask.reshape([*[1] * (4 - mask.rank), *mask.shape]))
        self._scores = masked(self._scores, mask)

    def attend(self, value: Expr, kept: Expr | None = None) -> Expr:
        """Where `kept` is false, a weight counts in the softmax and is then dropped."""
        weights = softmax_or_zeros(self._scores, -1)
        if kept is not None:
            weights = weights.where(self._packed(kept), 0)
        sums = value.graph.matmul(
            weights.to(value.dtype).value, self._for_each_product(value).value, None
        )
        return self._unpacked(value.new(sums))

    def maximum(self) -> Expr:
        return self._unpacked(self._scores.reduce(ReduceKind.max, [3])).squeeze(3)

    def log_sum(self) -> Expr:
        """Of the exponentials of the scores less their maximum, or 0 if that is infinite. It shares
        its reductions with the softmax."""
        maximum = self._scores.reduce(ReduceKind.max, [3])
        total = (self._scores - maximum).exp().sum([3]).map(MapOp.log)
        return self._unpacked(total.unless(abs(maximum).eq(math.inf), 0)).squeeze(3)

    def log_sum_exp(self) -> Expr:
        return self.log_sum() + self.maximum()

    def _for_each_product(self, x: Expr) -> Expr:
        _, heads, *inner = x.shape
        repeats = 1 if self._is_packed else self._group
        repeated = x.unsqueeze(2).expand([self._batch, heads, repeats, *inner])
        return repeated.reshape([self._batch, -1, *inner])

    def _packed(self, x: Expr) -> Expr:
        """The heads of each group, one after another along the rows. A broadcast stays one."""
        batch, heads, rows, columns = x.shape
        if not self._is_packed or (heads == 1 and rows == 1):
            return x
        grouped = x.reshape([batch, -1, 1 if heads == 1 else self._group, rows, columns])
        whole = grouped.expand([batch, -1, self._group, self._length, columns])
        return whole.reshape([batch, whole.shape[1], -1, columns])

    def _unpacked(self, x: Expr) -> Expr:
        return x.reshape([self._batch, self._heads, self._length, x.shape[3]])


@lowers(OWN_ATTENTION)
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
    scores = Scores(op, query, key, scale)
    if is_causal:
        mask = causal_mask(op, query, key)
    if mask is not None:
        scores.hide(mask)
    return scores.attend(value)
