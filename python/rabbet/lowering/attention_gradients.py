"""Attention's backward pass as five products, which the planner makes two kernels."""

import math
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rabbet._native import DType
from rabbet.lowering.attention import Scores, causal_mask, has_aligned_lines, masked
from rabbet.lowering.attention_dropout import kept_weights
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Operation, is_pointwise_or_cast, lowers
from rabbet.lowering.trained_attention import ATTENTION_BACKWARD, TRAINED_ATTENTION
from rabbet.lowering.views import root_of
from rabbet.sizes import Size

aten = torch.ops.aten

_FILLS = (aten.full.default, aten.full_like.default, aten.ones_like.default, aten.new_full.default)


def _dense_strides(x: Expr) -> list[Size]:
    strides: list[Size] = [1]
    for extent in reversed(x.shape[1:]):
        strides.insert(0, strides[0] * extent)
    return strides


def _dense(op: Operation, x: Expr) -> Expr:
    return x.new(op.graph.store(x.value, _dense_strides(x)))


def _is_broadcast(x: torch.Tensor) -> bool:
    return x.dim() == 0 or any(statically_known_true(step == 0) for step in x.stride())


def _is_readable_in_place(node: Node) -> bool:
    """Pointwise work on broadcasts and constants, such as the gradient of a sum, is traced as dense
    but is planned as a broadcast."""
    seen, pending = {node}, [node]
    while pending:
        value = (operand := pending.pop()).meta.get("val")
        source = root_of(operand)
        if not isinstance(value, torch.Tensor) or _is_broadcast(value) or source.target in _FILLS:
            continue
        if not is_pointwise_or_cast(source):
            return has_aligned_lines(node.meta["val"])
        pending += set(source.all_input_nodes) - seen
        seen.update(source.all_input_nodes)
    return False


class Gradients:
    """Those of one attention. Every value that it takes or gives has four axes.

    Each operand is flattened to a batch of matrices once, so that the kernels can tell which of
    their products read the same memory.
    """

    def __init__(
        self, op: Operation, operands: Sequence[Expr], gradient: Expr, node: Node | None
    ) -> None:
        """`node` gives the result's `gradient` in the traced graph."""
        self._op = op
        self._operands = operands
        self._leading = operands[0].shape[:2]
        self._gradient = gradient
        if node is None or not _is_readable_in_place(node):
            gradient = _dense(op, gradient)
        self._query, self._key, self._value, self._of_result = (
            self._matrices(x) for x in (*operands, gradient)
        )

    def products(self) -> Expr:
        return self._multiply(self._query, self._transposed(self._key), DType.f32)

    def of_scores(
        self,
        weights: Expr,
        result: Expr,
        of_log_sum_exp: Expr | None = None,
        drop: Callable[[Expr], Expr] = lambda x: x,
    ) -> Expr:
        """The mean of the weights' gradient under the weights needs only the result."""
        mean = (self._gradient.widen() * result).sum([3])
        if of_log_sum_exp is not None:
            mean = mean - of_log_sum_exp.unsqueeze(3)
        of_weights = self._multiply(self._of_result, self._transposed(self._value), DType.f32)
        return weights * (drop(of_weights) - _dense(self._op, mean))

    def of_operands(self, weights: Expr, of_scores: Expr, scale: float | Expr) -> list[Expr]:
        dtype = self._query.dtype
        weights, of_scores = (self._matrices(x.to(dtype)) for x in (weights, of_scores))
        # Until they are scaled and summed, gradients may be too large for fp16.
        wide = DType.f32 if dtype == DType.f16 else None
        # A gradient that is rounded after it has its four axes can be written in any order of them.
        is_shared = self._operands[2].shape[1] != self._leading[1]
        found = (
            self._multiply(of_scores, self._key, wide) * scale,
            self._multiply(self._transposed(of_scores), self._query, wide) * scale,
            self._multiply(
                self._transposed(weights), self._of_result, None if is_shared else DType.f32
            ),
        )
        return [self._for_operand(x, y) for x, y in zip(found, self._operands, strict=True)]

    def _matrices(self, x: Expr) -> Expr:
        batch, heads = self._leading
        _, own_heads, *matrix = x.shape
        if not (isinstance(heads, int) and isinstance(own_heads, int)):
            raise Declined("the number of heads changes from call to call")
        repeated = x.unsqueeze(2).expand([batch, own_heads, heads // own_heads, *matrix])
        return repeated.reshape([-1, *matrix])

    def _for_operand(self, gradient: Expr, operand: Expr) -> Expr:
        """Sums over the queries' heads, and the samples, that share the operand."""
        _, heads, *matrix = operand.shape
        grouped = gradient.reshape([self._leading[0], heads, -1, *matrix])
        return summed_to(grouped, operand.unsqueeze(2).shape).squeeze(2)

    def _transposed(self, matrices: Expr) -> Expr:
        return matrices.new(self._op.graph.transpose(matrices.value, -2, -1))

    def _multiply(self, left: Expr, right: Expr, dtype: DType | None) -> Expr:
        product = left.new(self._op.graph.matmul(left.value, right.value, dtype))
        return product.reshape([*self._leading, *product.shape[1:]])


def summed_to(x: Expr, shape: Sequence[Size]) -> Expr:
    """The gradient of a value of this shape that was broadcast to that of `x`."""
    ranked = [*[1] * (x.rank - len(shape)), *shape]
    is_unit = [(isinstance(n, int) and n == 1) for n in (*ranked, *x.shape)]
    axes = [axis for axis in range(x.rank) if is_unit[axis] and not is_unit[x.rank + axis]]
    return (x.widen().sum(axes) if axes else x).reshape(shape)


def as_saved(op: Operation, centre: Expr, node: Node) -> Expr:
    """Under a checkpoint this graph computes the centre. Reading it from memory keeps the two
    passes in kernels of their own."""
    if root_of(node).op == "placeholder":
        return centre
    stored = _dense(op, centre)
    return centre.new(op.graph.as_strided(stored.value, centre.shape, _dense_strides(centre), 0))


def finite_centre(centre: Expr) -> Expr:
    """The weights of a row that is hidden altogether are 0 under any finite centre."""
    return centre.unless(centre.eq(-math.inf), 0)


@lowers(TRAINED_ATTENTION)
def lower_trained_attention(
    op: Operation,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    is_causal: bool,
    scale: float,
    words: Sequence[Expr],
    dropout: float,
    _order: list[int],
) -> list[Expr]:
    scores = Scores(op, query, key, scale)
    if (mask := causal_mask(op, query, key) if is_causal else mask) is not None:
        scores.hide(mask)
    has_one_centre = len(op.results) == 2
    centres = [scores.log_sum_exp()] if has_one_centre else [scores.maximum(), scores.log_sum()]
    if words:
        result = scores.attend(value, kept_weights(words, dropout)) * (1 / (1 - dropout))
    else:
        result = scores.attend(value)
    return [result, *map(finite_centre, centres)]


@lowers(ATTENTION_BACKWARD)
def lower_attention_backward(
    op: Operation,
    gradient: Expr,
    operands: Sequence[Expr],
    mask: Expr | None,
    results: Sequence[Expr],
    is_causal: bool,
    scale: float,
    words: Sequence[Expr],
    dropout: float,
    is_mask_trained: bool,
) -> list[Expr]:
    gradients = Gradients(op, operands, gradient, op.node.all_input_nodes[0])
    scores = gradients.products() * scale
    if (mask := causal_mask(op, *operands[:2]) if is_causal else mask) is not None:
        scores = masked(scores, mask)
    for centre, node in zip(results[1:], cast(list[Node], op.node.args[3])[1:], strict=True):
        scores = scores - as_saved(op, centre, node).unsqueeze(3)
    weights = scores.exp()
    if words:
        kept, gain = kept_weights(words, dropout), 1 / (1 - dropout)
        of_scores = gradients.of_scores(weights, results[0], drop=lambda x: x.where(kept, 0) * gain)
        found = gradients.of_operands(weights.where(kept, 0), of_scores, scale)
        found[2] = found[2] * gain
    else:
        of_scores = gradients.of_scores(weights, results[0])
        found = gradients.of_operands(weights, of_scores, scale)
    return [*found, summed_to(of_scores, mask.shape)] if is_mask_trained and mask else found
