"""`scaled_dot_product_attention` at sizes for a CPU: `race.py --suite cpu_attention`.

Eager runs PyTorch's fused kernel. The groups are the dtypes, `fp32` and `bf16`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from frontier import causal, masked
from workloads import Maker

Made = tuple[Callable[..., Tensor], tuple[Tensor, ...]]


class Sizes(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    head_size: int


def plain(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return masked(q, k, v, None)


def layer_by_layer(q: Tensor, *caches: Tensor) -> Tensor:
    for k, v in zip(caches[::2], caches[1::2], strict=True):
        q = plain(q, k, v)
    return q


def window(sizes: Sizes) -> Tensor:
    distance = torch.arange(sizes.queries)[:, None] - torch.arange(sizes.keys)
    return (distance >= 0) & (distance < 0.293 * sizes.keys)


def documents(sizes: Sizes) -> Tensor:
    document = torch.arange(sizes.keys) * 4 // sizes.keys
    return document[:, None] == document


def padding(sizes: Sizes) -> Tensor:
    lengths = torch.linspace(sizes.keys / 8, sizes.keys * 3 / 8, sizes.batch)
    return (torch.arange(sizes.keys) < lengths[:, None])[:, None, None]


# Each mask hides three quarters of the scores.
MASKED = {
    "window_2048": (window, Sizes(1, 4, 4, 2048, 2048, 64)),
    "window_1000": (window, Sizes(1, 8, 8, 1000, 1000, 128)),
    "documents": (documents, Sizes(1, 8, 8, 1200, 1200, 64)),
    "padded": (padding, Sizes(4, 6, 6, 512, 512, 64)),
    "decode_padded": (padding, Sizes(4, 32, 8, 1, 2048, 128)),
}
UNMASKED = {
    "head_32": (plain, Sizes(1, 8, 8, 1024, 1024, 32)),
    "head_64": (plain, Sizes(1, 6, 6, 1024, 1024, 64)),
    "head_128": (plain, Sizes(1, 4, 4, 1024, 1024, 128)),
    "head_256": (plain, Sizes(1, 2, 2, 1024, 1024, 256)),
    "ragged_197": (plain, Sizes(4, 12, 12, 197, 197, 64)),
    "ragged_cross": (plain, Sizes(2, 8, 8, 1000, 77, 40)),
    "short": (plain, Sizes(16, 12, 12, 32, 32, 64)),
    "causal_128": (causal, Sizes(4, 12, 12, 128, 128, 64)),
    "causal_515": (causal, Sizes(1, 12, 12, 515, 515, 80)),
    "causal_2048": (causal, Sizes(1, 4, 1, 2048, 2048, 128)),
    "decode": (plain, Sizes(1, 12, 12, 1, 1000, 64)),
    "decode_grouped": (plain, Sizes(1, 32, 8, 1, 2048, 128)),
    "tiny_heads": (plain, Sizes(64, 8, 8, 8, 8, 16)),
}
# These read a cache that lies head by head. The number counts the layers of one call.
CACHED = {
    "cached_1000": (1, Sizes(1, 12, 12, 1, 1000, 64)),
    "cached_128": (1, Sizes(1, 12, 12, 1, 128, 64)),
    "cached_128_layers": (12, Sizes(1, 12, 12, 1, 128, 64)),
    "cached_grouped": (1, Sizes(1, 32, 8, 1, 128, 128)),
    "cached_8_queries": (1, Sizes(1, 12, 12, 8, 512, 64)),
}


def operands(sizes: Sizes, dtype: torch.dtype, m: Maker) -> tuple[Tensor, ...]:
    """As a projection leaves them: views of token-major memory."""
    queries, keys = (sizes.queries, sizes.heads), (sizes.keys, sizes.key_heads)
    return tuple(
        m.x(sizes.batch, *shape, sizes.head_size).to(dtype).transpose(1, 2)
        for shape in (queries, keys, keys)
    )


def make(name: str, dtype: torch.dtype, m: Maker) -> Made:
    if name in MASKED:
        mask, sizes = MASKED[name]
        return masked, (*operands(sizes, dtype, m), mask(sizes).to(m.device))
    if name in CACHED:
        layers, sizes = CACHED[name]
        all_operands = [operands(sizes, dtype, m) for _ in range(layers)]
        caches = (x.contiguous() for _, k, v in all_operands for x in (k, v))
        return layer_by_layer, (all_operands[0][0], *caches)
    function, sizes = UNMASKED[name]
    return function, operands(sizes, dtype, m)


WORKLOADS = {
    f"{name}_{group}": (group, functools.partial(make, name, dtype))
    for group, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16))
    for name in (*UNMASKED, *CACHED, *MASKED)
}
