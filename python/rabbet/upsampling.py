"""Rewrites nearest-neighbour upsampling by whole factors as a repetition, in Dynamo's graph.

PyTorch traces it as a gather, whose gradient is a scatter with atomic additions. A repetition is
read in place like any view, and its gradient is a short sum.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

# Eager multiplies each position by an fp32 reciprocal. Within these limits that is exact division.
_FACTORS = range(1, 25)
_LONGEST_RESULT = 2**20


def _repeated(
    image: torch.Tensor, factors: Sequence[int], dtype: torch.dtype, layout: torch.memory_format
) -> torch.Tensor:
    samples, channels, *lengths = image.shape
    pairs = list(zip(lengths, factors, strict=True))
    spaced = image.to(dtype).reshape(samples, channels, *[n for x in lengths for n in (x, 1)])
    copies = spaced.expand(samples, channels, *[n for pair in pairs for n in pair])
    result = copies.reshape(samples, channels, *[length * factor for length, factor in pairs])
    return result.clone(memory_format=layout)


def _whole_factors(image: torch.Tensor, result: torch.Tensor, scales: Any) -> list[int] | None:
    if not isinstance(scales, Sequence):
        scales = [scales] * (image.dim() - 2)
    factors = []
    for length, longer, scale in zip(image.shape[2:], result.shape[2:], scales, strict=True):
        if scale is None:
            scale = next((n for n in _FACTORS if statically_known_true(longer == n * length)), None)
        if scale not in _FACTORS or not guard_or_false(longer <= _LONGEST_RESULT):
            return None
        factors.append(int(scale))
    return factors


def _rewrite(node: Node) -> None:
    given = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs).arguments
    image, result = given["input"].meta["example_value"], node.meta["example_value"]
    is_plain = isinstance(image, FakeTensor) and image.is_floating_point()
    if not is_plain or given.get("mode", "nearest") not in ("nearest", "nearest-exact"):
        return
    if (factors := _whole_factors(image, result, given.get("scale_factor"))) is None:
        return
    node.target, node.kwargs = _repeated, {}
    node.args = given["input"], factors, result.dtype, suggest_memory_format(result)


def repeat_upsampled_pixels(module: GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, GraphModule):
            nodes = part.graph.find_nodes(op="call_function", target=F.interpolate)
            for node in nodes:
                _rewrite(node)
            if nodes:
                part.recompile()
