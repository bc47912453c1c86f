"""FlexAttention: its score and mask functions become pointwise work between the two products."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.nn.attention.flex_attention import _vmap_for_bhqkv

from rabbet._native import DType, MapOp, ReduceKind
from rabbet.lowering.attention import Scores, masked
from rabbet.lowering.attention_gradients import Gradients, as_saved, finite_centre
from rabbet.lowering.decomposition import lower_function
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Operation, lowers
from rabbet.sizes import Size

Tensor = torch.Tensor

_SCORE_CAPTURES, _MASK_CAPTURES = -2, -1  # among the node's arguments
_NO_BLOCKS = 2**30  # the block size that stands for a missing block mask
_FULL = 2  # the kind of a block that hides nothing; a partial one is 1


def _positions(scores: Tensor) -> list[Tensor]:
    return [torch.arange(extent, device=scores.device) for extent in scores.shape]


def _at_every_score(
    op: Operation, function: Callable[..., Any], scores: Sequence[Expr], captures: int
) -> Any:
    """`function` takes these values of every score, and those that the node's argument `captures`
    lists."""
    nodes: Any = op.node.args
    query, key = nodes[0].meta["val"], nodes[1].meta["val"]
    stand_in = query.new_empty((*query.shape[:3], key.size(2)), dtype=torch.float32)
    traced = map_arg(nodes[captures], lambda node: node.meta["val"])
    lowered = map_arg(nodes[captures], op.argument)
    return lower_function(op, function, [*[stand_in] * len(scores), *traced], [*scores, *lowered])


def _changed_scores(op: Operation, change: Callable[..., Tensor], scores: Expr) -> Expr:
    def function(scores: Tensor, *captures: Any) -> Any:
        mapped = _vmap_for_bhqkv(change, prefix=(0,), suffix=(None,) * len(captures))
        return mapped(scores, *_positions(scores), *captures)

    changed: Expr = _at_every_score(op, function, [scores], _SCORE_CAPTURES)
    return changed.to(DType.f32)


def _gradients_of_change(
    op: Operation, joint: Callable[..., Any], scores: Expr, of_changed: Expr
) -> Sequence[Any]:
    """That of the scores, and then those of the score function's captures, or None."""

    def function(scores: Tensor, of_changed: Tensor, *captures: Any) -> Any:
        unmapped: list[int | None] = [None] * len(captures)
        mapped = _vmap_for_bhqkv(joint, (0,), (0, *unmapped), [0, *[None] * 4, *unmapped])
        gradients = mapped(scores, *_positions(scores), of_changed, *captures)
        return gradients[0], *gradients[5:]

    gradients: Sequence[Any] = _at_every_score(op, function, [scores, of_changed], _SCORE_CAPTURES)
    return gradients


def _shown_scores(op: Operation, shows: Callable[..., Tensor], scores: Expr) -> Expr:
    def function(scores: Tensor, *captures: Any) -> Any:
        mapped = _vmap_for_bhqkv(shows, prefix=(), suffix=(None,) * len(captures))
        return mapped(*_positions(scores), *captures)

    shown: Expr = _at_every_score(op, function, [scores], _MASK_CAPTURES)
    return shown


def _is_listed(op: Operation, counts: Expr, indices: Expr, blocks: Size) -> Expr:
    """[batch, heads, row blocks, key blocks, places]: whether the place in a list has the block."""
    is_used = op.iota(indices.shape[-1]) < counts.unsqueeze(-1)
    return op.iota(blocks).unsqueeze(1).eq(indices.unsqueeze(-2)) & is_used.unsqueeze(-2)


def _spread(op: Operation, blocks: Expr, sizes: Sequence[int], shape: Sequence[Size]) -> Expr:
    """Gives each score the element of its block."""
    axes = [3] if blocks.shape[2] == 1 else [2, 3]
    shape = [shape[axis] if axis in axes else blocks.shape[axis] for axis in range(4)]
    numbers = [op.iota(shape[axis]).map(MapOp.div, sizes[axis - 2]).along(axis, 4) for axis in axes]
    follows = [-1 if axis in axes else axis for axis in range(4)]
    indices = [number.expand(shape).value for number in numbers]
    return blocks.new(op.graph.gather(blocks.value, follows, indices))


def _masks(op: Operation, block_mask: Sequence[Any], scores: Expr) -> list[Expr]:
    """The mask function counts only in the blocks that are listed as partial."""
    counts, indices, full_counts, full_indices = block_mask[2:6]
    *sizes, shows = block_mask[-3:]
    shown = _shown_scores(op, shows, scores)
    if not all(isinstance(size, int) for size in sizes):
        raise Declined("the size of the mask's blocks changes from call to call")
    if min(sizes) >= _NO_BLOCKS:
        return [shown]
    if indices.rank != 4:
        raise Declined("the block mask has no batch or no heads")
    nodes: Any = op.node.args
    blocks = op.tensors.size((nodes[1].meta["val"].size(2) + sizes[1] - 1) // sizes[1])
    kinds = _is_listed(op, counts, indices, blocks).cast(DType.u8)
    if full_counts is not None:
        full = _is_listed(op, full_counts, full_indices, blocks).cast(DType.u8) * _FULL
        kinds = kinds.at_least(full) if kinds.shape == full.shape else op.concat([kinds, full], 4)
    kind = kinds.reduce(ReduceKind.max, [4], keep=False)
    is_full, is_listed = (_spread(op, x, sizes, scores.shape) for x in (kind.eq(_FULL), kind.ne(0)))
    return [shown.unless(is_full, True), is_listed]


def _check_operands(query: Expr, key: Expr) -> None:
    if query.dtype == DType.f64:
        raise Declined("its statistics are traced as float32 but computed as float64")
    if 0 in (*query.shape, *key.shape):
        raise Declined("an operand is empty")


@lowers(torch.ops.higher_order.flex_attention)
def flex_attention(
    op: Operation,
    query: Expr,
    key: Expr,
    value: Expr,
    change: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float | Expr,
    *_options_and_captures: object,
) -> list[Expr]:
    """The log-sum-exp and the maximum are in base 2."""
    _check_operands(query, key)
    scores = Scores(op, query, key, scale)
    masks = _masks(op, block_mask, scores.by_head())
    scores.replace(_changed_scores(op, change, scores.by_head()))
    for mask in masks:
        scores.hide(mask)
    statistics = scores.log_sum_exp(), scores.maximum()
    return [scores.attend(value), *(statistic / math.log(2) for statistic in statistics)]


@lowers(torch.ops.higher_order.flex_attention_backward)
def flex_attention_backward(
    op: Operation,
    query: Expr,
    key: Expr,
    value: Expr,
    result: Expr,
    log_sum_exp: Expr,
    of_result: Expr | None,
    of_log_sum_exp: Expr | None,
    change: Callable[..., Tensor],
    joint: Callable[..., Any],
    block_mask: Sequence[Any],
    scale: float | Expr,
    *_options_and_captures: object,
) -> list[Any]:
    _check_operands(query, key)
    of_result = of_result or result.like(0).expand(result.shape)
    gradients = Gradients(op, (query, key, value), of_result, cast(Node | None, op.node.args[5]))
    scores = gradients.products() * scale
    masks = _masks(op, block_mask, scores)
    changed = functools.reduce(masked, masks, _changed_scores(op, change, scores))
    log_sum_exp = as_saved(op, log_sum_exp, cast(Node, op.node.args[4]))
    weights = (changed - (finite_centre(log_sum_exp) * math.log(2)).unsqueeze(3)).exp()
    of_changed = gradients.of_scores(
        weights, result, of_log_sum_exp and of_log_sum_exp / math.log(2)
    )
    of_scores, *of_captures = _gradients_of_change(op, joint, scores, of_changed)
    # The score function need not be finite where the mask hides it.
    if any(node.op == "call_function" for node in cast(GraphModule, joint).graph.nodes):
        of_scores = of_scores.where(masks[0], 0)
    return [*gradients.of_operands(weights, of_scores, scale), of_captures]
