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
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rabbet.inlining import graphs_in

# Eager multiplies each position by an fp32 reciprocal. Within these limits that is exact division.
# For a power of two it is so up to a length of 2**24, so there the length may vary.
_FACTORS = range(1, 25)
_LONGEST_RESULT = 2**20


def _repeated(image: torch.Tensor, factors: Sequence[int]) -> torch.Tensor:
    samples, channels, *lengths = image.shape
    pairs = list(zip(lengths, factors, strict=True))
    spaced = image.reshape(samples, channels, *[n for x in lengths for n in (x, 1)])
    copies = spaced.expand(samples, channels, *[n for pair in pairs for n in pair])
    return copies.reshape(samples, channels, *[length * factor for length, factor in pairs])


def _whole_factor(length: int, longer: int, scale: Any) -> int | None:
    """It adds no guard, since that could narrow a range of sizes which the user has declared."""
    candidates = (n for n in _FACTORS if statically_known_true(longer == n * length))
    factor = next(candidates, None) if scale is None else scale
    if not isinstance(factor, int | float) or factor not in _FACTORS:
        return None
    varies_safely = isinstance(longer, torch.SymInt) and int(factor).bit_count() == 1
    return (
        int(factor) if varies_safely or statically_known_true(longer <= _LONGEST_RESULT) else None
    )


def _interpolate(*args: Any, **kwargs: Any) -> torch.Tensor:
    """It decides while AOTAutograd traces, since later updates change Dynamo's example values."""
    result: torch.Tensor = F.interpolate(*args, **kwargs)
    given = inspect.signature(F.interpolate).bind(*args, **kwargs).arguments
    image, scales = given["input"], given.get("scale_factor")
    is_plain = isinstance(image, FunctionalTensor) and image.is_floating_point()
    if not is_plain or given.get("mode", "nearest") not in ("nearest", "nearest-exact"):
        return result
    if not isinstance(scales, Sequence):
        scales = [scales] * (image.dim() - 2)
    found = list(map(_whole_factor, image.shape[2:], result.shape[2:], scales))
    factors = [factor for factor in found if factor is not None]
    if factors != found:
        return result
    layout = suggest_memory_format(result)
    return _repeated(image.to(result.dtype), factors).clone(memory_format=layout)


def repeat_upsampled_pixels(module: GraphModule) -> None:
    for part in graphs_in(module):
        nodes = part.graph.find_nodes(op="call_function", target=F.interpolate)
        for node in nodes:
            node.target = _interpolate
        if nodes:
            part.recompile()
