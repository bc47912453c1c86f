"""Calls in which an input that the graph updates shares memory with another.

Where traced inputs overlap, AOTAutograd merges them into one and writes their offsets into the
graph. Otherwise it takes them to be apart. Nothing guards either.
"""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rabbet._native import OverlapFinder
from rabbet.device import Device
from rabbet.dtypes import DTYPES

_storage_of = torch._C._storage_address  # type: ignore[attr-defined]
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)

Pairs = list[tuple[int, int]]  # positions of arguments whose ranges of bytes meet


def _has_plain_memory(x: object) -> bool:
    """Whether it is a tensor whose elements lie where its address and strides say."""
    return (
        isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and not (x.is_nested or torch._C._dispatch_keys(x).has(torch.DispatchKey.Python))
        and x.device.type in ("cpu", "cuda", "xpu")
        and (x.is_floating_point() or x.is_complex() or x.dtype in (*DTYPES, *_WIDE_UNSIGNED))
    )


def _groups(arguments: Sequence[Any], watched: list[int]) -> list[list[int]]:
    """The positions of the arguments in each storage that holds several."""
    storages = [_storage_of(arguments[position]) for position in watched]
    if len(set(storages)) == len(storages):
        return []
    groups = collections.defaultdict(list)
    for position, storage in zip(watched, storages, strict=True):
        groups[storage].append(position)
    return [group for group in groups.values() if len(group) > 1]


def _reach_within(period: int, x: torch.Tensor) -> int:
    """How many bytes of each period the tensor may touch, counted from its start."""
    axes = zip(x.shape, x.stride(), strict=True)
    return x.itemsize + sum((n - 1) * (stride * x.itemsize % period) for n, stride in axes)


def _interleave(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether they take turns in memory without meeting, as two blocks of columns do."""
    distance = b.data_ptr() - a.data_ptr()
    periods = {stride * x.itemsize for x in (a, b) for stride in x.stride() if stride}
    return any(
        _reach_within(period, a) <= distance % period <= period - _reach_within(period, b)
        for period in periods
    )


def _merged_layouts(arguments: Sequence[Any], watched: list[int], pairs: Pairs) -> list[object]:
    """All that a graph may assume of the inputs that AOTAutograd may have merged."""

    def place(position: int) -> object:
        x = arguments[position]
        base = x if x._base is None else x._base
        return position, x.storage_offset(), base.shape, base.stride(), base.storage_offset()

    def may_be_merged(group: list[int]) -> bool:
        is_dense = all(arguments[position].is_contiguous() for position in group)
        return not is_dense or any(a in group for a, _ in pairs)

    groups = filter(may_be_merged, _groups(arguments, watched))
    return [[place(position) for position in group] for group in groups]


@dataclasses.dataclass(frozen=True)
class Sharing:
    """What a graph assumes of its inputs' memory."""

    watched: list[int]  # positions of arguments
    updated: set[int]
    merged_layouts: list[object] | None  # None if AOTAutograd has merged no inputs


def _finder(watched: list[int]) -> OverlapFinder:
    return OverlapFinder(torch.Tensor.__dlpack_c_exchange_api__, watched)


def sharing_of(inputs: Sequence[Any], is_updated: Sequence[bool]) -> Sharing | None:
    """None if it does not matter. `is_updated` has an entry for each input of the traced graph."""
    if not any(is_updated):
        return None
    # Where AOTAutograd has merged inputs or taken them apart, its positions are not the caller's.
    is_merged = len(is_updated) != len(inputs)
    updated = set(itertools.compress(range(len(inputs)), is_updated))
    watched = [position for position, x in enumerate(inputs) if _has_plain_memory(x)]
    if len(watched) < 2:
        return None
    if not is_merged:
        return Sharing(watched, updated, None)
    pairs = _finder(watched).pairs(tuple(inputs))
    return Sharing(watched, updated, _merged_layouts(inputs, watched, pairs))


def guard_sharing(
    compiled: Callable[..., Any], uncompiled: Callable[..., Any], sharing: Sharing | None
) -> Callable[..., Any]:
    """Runs `uncompiled` for arguments that share memory otherwise than the graph assumes."""
    if sharing is None:
        return compiled
    watched, updated, traced = sharing.watched, sharing.updated, sharing.merged_layouts
    finder = _finder(watched)

    def call(*arguments: Any) -> Any:
        pairs = finder.pairs(arguments)
        if (
            traced is not None
        ):  # AOTAutograd does not see that two storages are over the same memory
            is_as_traced = _merged_layouts(arguments, watched, pairs) == traced and all(
                _storage_of(arguments[a]) == _storage_of(arguments[b]) for a, b in pairs
            )
        else:
            is_as_traced = all(
                _interleave(arguments[a], arguments[b])
                for a, b in pairs
                if a in updated or b in updated
            )
        if is_as_traced:
            return compiled(*arguments)
        Device.warn(
            "an input that is updated in place shares memory with another in a way that the "
            "graph was not traced for, so PyTorch runs this call"
        )
        return uncompiled(*arguments)

    return call
