"""Attention in training, as two operations that tracing keeps whole.

The forward one also gives *centres*: numbers for each query which, taken from its scores in turn,
leave the logarithms of its weights. With those the backward one computes the weights again.
"""

from collections.abc import Sequence
from typing import Any

import torch

from rabbet.lowering.attention_dropout import kept_weights

Tensor = torch.Tensor


def _for_each_query(x: Tensor, query: Tensor) -> Tensor:
    return x.float().repeat_interleave(query.size(1) // x.size(1), 1)


def _scores(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    scores = query.float() @ _for_each_query(key, query).mT * scale
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is None:
        return scores
    return scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)


def _weights(scores: Tensor, centres: Sequence[Tensor]) -> Tensor:
    for centre in centres:
        scores = scores - centre.unsqueeze(-1)
    return scores.exp()


def _dropped(x: Tensor, words: Sequence[Tensor], dropout: float) -> Tensor:
    return x.where(kept_weights(words, dropout), 0) / (1 - dropout) if words else x


@torch.library.custom_op("rabbet::trained_attention", mutates_args=())
def trained_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    words: list[Tensor],
    dropout: float,
    order: list[int],
) -> list[Tensor]:
    """The result of `rabbet::attention`, and then the centres. Only dropout has `words`."""
    results = _empty_results(query, key, value, mask, is_causal, scale, order)
    with torch.autocast(query.device.type, enabled=False):
        scores = _scores(query, key, mask, is_causal, scale)
        centres: list[Tensor] = []
        for reduce in (torch.amax, torch.logsumexp)[-len(results[1:]) :]:
            centre = reduce(scores - centres[0].unsqueeze(-1) if centres else scores, -1)
            centres.append(centre.where(centre != -torch.inf, 0))
        result = _dropped(_weights(scores, centres), words, dropout) @ _for_each_query(value, query)
    return [empty.copy_(x) for empty, x in zip(results, (result, *centres), strict=True)]


def _empty_results(
    query: Tensor, _key: Tensor, value: Tensor, mask: Tensor | None, *rest: Any
) -> list[Tensor]:
    """An added mask may be so large that a log-sum-exp would lose the sum. It has two centres."""
    shape = (*query.shape[:3], value.size(3))
    result = torch.empty_permuted(shape, rest[-1], dtype=query.dtype, device=query.device)
    count = 2 if mask is not None and mask.is_floating_point() else 1
    return [result, *(query.new_empty(shape[:3], dtype=torch.float32) for _ in range(count))]


@torch.library.custom_op("rabbet::attention_backward", mutates_args=())
def attention_backward(
    gradient: Tensor,
    operands: list[Tensor],
    mask: Tensor | None,
    results: list[Tensor],
    is_causal: bool,
    scale: float,
    words: list[Tensor],
    dropout: float,
    is_mask_trained: bool,
) -> list[Tensor]:
    """The gradients of the query, the key, the value and, if it is trained, the mask."""
    query, key, value = operands
    with torch.autocast(query.device.type, enabled=False):
        weights = _weights(_scores(query, key, mask, is_causal, scale), results[1:])
        wide = gradient.float()
        mean = (wide * results[0]).sum(-1, keepdim=True)
        of_weights = _dropped(wide @ _for_each_query(value, query).mT, words, dropout)
        of_scores = weights * (of_weights - mean)
        of_keys, of_values = (
            x.unflatten(1, (key.size(1), -1)).sum(2)
            for x in (
                of_scores.mT @ query.float() * scale,
                _dropped(weights, words, dropout).mT @ wide,
            )
        )
        found = of_scores @ _for_each_query(key, query) * scale, of_keys, of_values, of_scores
    empties = _empty_gradients(gradient, operands, mask, results, is_mask_trained)
    return [x.copy_(y.sum_to_size(x.shape)) for x, y in zip(empties, found, strict=False)]


def _empty_gradients(
    _gradient: Tensor, operands: list[Tensor], mask: Tensor | None, *rest: Any
) -> list[Tensor]:
    trained = [*operands, mask] if mask is not None and rest[-1] else operands
    return [torch.empty_like(x) for x in trained]


def _save(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    *tensors, ctx.is_causal, ctx.scale, words, ctx.dropout, _ = inputs
    ctx.word_count = len(words)
    ctx.save_for_backward(*tensors, *words, *output)
    ctx.mark_non_differentiable(*output[1:])


def _differentiate(ctx: Any, gradients: list[Tensor]) -> tuple[object, ...]:
    query, key, value, mask, *rest = ctx.saved_tensors
    words, results = rest[: ctx.word_count], rest[ctx.word_count :]
    is_mask_trained = mask is not None and ctx.needs_input_grad[3]
    settings = ctx.is_causal, ctx.scale, words, ctx.dropout, is_mask_trained
    found = attention_backward(gradients[0], [query, key, value], mask, results, *settings)
    of_mask = found[3] if is_mask_trained else None
    return *found[:3], of_mask, None, None, [None] * len(words), None, None


trained_attention.register_fake(_empty_results)
trained_attention.register_autograd(_differentiate, setup_context=_save)
attention_backward.register_fake(_empty_gradients)
TRAINED_ATTENTION = torch.ops.rabbet.trained_attention.default
ATTENTION_BACKWARD = torch.ops.rabbet.attention_backward.default
