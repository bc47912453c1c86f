"""Writes out the one operation that `nn.TransformerEncoderLayer` is in inference."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node

Tensor = torch.Tensor

ENCODER_LAYER = torch._transformer_encoder_layer_fwd
_PADDING = 1  # the type of a mask that has one row for each sample


def _masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Any number but 0 hides a score, and a row that is all hidden gives NaN."""
    scores: Tensor = query @ key.mT * query.size(-1) ** -0.5
    return scores.masked_fill(mask.bool(), -math.inf).softmax(-1) @ value


def _encoder_layer_with(attend: Callable[..., Tensor], dtype: torch.dtype) -> Callable[..., Tensor]:
    """`attend` stands for `scaled_dot_product_attention`, and `dtype` is the result's."""

    def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
        into_heads, from_heads = rest[0:2], rest[2:4]
        uses_gelu, is_norm_first, epsilon = rest[4:7]
        first_norm, second_norm, up, down = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
        mask, mask_type = (*rest[15:], None, None)[:2]
        if mask is not None and mask_type == _PADDING:
            mask = mask[:, None, None]

        def attention(x: Tensor) -> Tensor:
            packed = F.linear(x, *into_heads).unflatten(-1, (3, heads, width // heads))
            query, key, value = packed.permute(2, 0, 3, 1, 4).unbind()
            if mask is None:
                result = attend(query, key, value)
            else:
                result = _masked_attention(query, key, value, mask)
            return F.linear(result.transpose(1, 2).flatten(2), *from_heads)

        def feed_forward(x: Tensor) -> Tensor:
            hidden = F.linear(x, *up)
            return F.linear(F.gelu(hidden) if uses_gelu else hidden.relu(), *down)

        for block, (weight, bias) in ((attention, first_norm), (feed_forward, second_norm)):
            if is_norm_first:
                x = x + block(F.layer_norm(x, (width,), weight, bias, epsilon))
            else:
                x = F.layer_norm(x + block(x), (width,), weight, bias, epsilon)
        return x.to(dtype).contiguous()

    return encoder_layer


def write_out_encoder_layer(
    node: Node, attend: Callable[..., Tensor], has_kernel: Callable[[Tensor, Sequence[int]], bool]
) -> None:
    """Rewrites the node of Dynamo's graph, if a kernel of Rabbet's can run its attention."""
    result = node.meta.get("example_value")
    if node.kwargs or type(result) is not FakeTensor:
        return
    width, heads = node.args[1:3]
    if isinstance(width, int) and isinstance(heads, int) and has_kernel(result, [width // heads]):
        node.target = _encoder_layer_with(attend, result.dtype)
