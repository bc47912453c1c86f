"""Calls in which an input that the graph updates shares memory with another.

AOTAutograd writes the inputs' sharing into the graph that it traces, and nothing guards it.
"""

import collections
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from rabbet.device import Device

# For each storage that matters, the position and the offset of each input that lies in it.
_Sharing = list[list[tuple[int, int]]]

_storage_of = torch._C._storage_address  # type: ignore[attr-defined]


def _lie_apart(tensors: Sequence[torch.Tensor]) -> bool:
    """AOTAutograd treats these as if each had a storage of its own."""
    if not all(tensor.is_contiguous() for tensor in tensors):
        return False
    spans = sorted((x.storage_offset() * x.itemsize, x.numel() * x.itemsize) for x in tensors)
    return all(start + size <= after for (start, size), (after, _) in itertools.pairwise(spans))


def _sharing(arguments: Sequence[Any], watched: list[int], updated: Collection[int]) -> _Sharing:
    storages = [_storage_of(arguments[position]) for position in watched]
    if len(set(storages)) == len(storages):
        return []
    groups = collections.defaultdict(list)
    for position, storage in zip(watched, storages, strict=True):
        groups[storage].append(position)
    return [
        [(position, arguments[position].storage_offset()) for position in group]
        for group in groups.values()
        if len(group) > 1
        and any(position in updated for position in group)
        and not _lie_apart([arguments[position] for position in group])
    ]


def guard_sharing(
    compiled: Callable[..., Any],
    uncompiled: Callable[..., Any],
    inputs: Sequence[Any],
    updated: Collection[int],
) -> Callable[..., Any]:
    """Runs `uncompiled` for arguments that share memory otherwise than `inputs` do."""
    # Weights that are only read are left out, since a model has hundreds and each costs time.
    watched = [
        position
        for position, x in enumerate(inputs)
        if isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and (position in updated or not isinstance(x, torch.nn.Parameter))
    ]
    if not updated or len(watched) < 2:
        return compiled
    traced = _sharing(inputs, watched, updated)

    def call(*arguments: Any) -> Any:
        if _sharing(arguments, watched, updated) == traced:
            return compiled(*arguments)
        Device.warn(
            "an input that is updated in place shares memory with another in a way that it did "
            "not when the graph was traced, so PyTorch runs this call"
        )
        return uncompiled(*arguments)

    return call
