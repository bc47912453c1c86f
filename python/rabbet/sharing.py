"""Calls in which an input that the graph updates shares memory with another.

Where traced inputs overlap, AOTAutograd merges them into one and writes their offsets into the
graph. Otherwise it takes them to be apart. Nothing guards either.
"""

import collections
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from rabbet.device import Device, span

_storage_of = torch._C._storage_address  # type: ignore[attr-defined]


def _groups(arguments: Sequence[Any], watched: list[int]) -> list[list[int]]:
    """The positions of the arguments in each storage that holds several."""
    storages = [_storage_of(arguments[position]) for position in watched]
    if len(set(storages)) == len(storages):
        return []
    groups = collections.defaultdict(list)
    for position, storage in zip(watched, storages, strict=True):
        groups[storage].append(position)
    return [group for group in groups.values() if len(group) > 1]


def _byte_range(x: torch.Tensor) -> tuple[int, int]:
    start = int(x.storage_offset()) * x.itemsize
    elements = x.numel() if x.is_contiguous() else span(x.shape, x.stride())
    return start, start + elements * x.itemsize


def _neighbours(arguments: Sequence[Any], group: list[int]) -> Iterator[tuple[int, int]]:
    """The pairs of positions whose tensors' ranges of bytes meet."""
    ranges = sorted((*_byte_range(arguments[position]), position) for position in group)
    open_ranges: list[tuple[int, int]] = []
    for start, end, position in ranges:
        if start < end:
            open_ranges = [(stop, earlier) for stop, earlier in open_ranges if stop > start]
            yield from ((earlier, position) for _, earlier in open_ranges)
            open_ranges.append((end, position))


def _reach_within(period: int, x: torch.Tensor) -> int:
    """How many bytes of each period the tensor may touch, counted from its start."""
    axes = zip(x.shape, x.stride(), strict=True)
    return x.itemsize + sum((n - 1) * (stride * x.itemsize % period) for n, stride in axes)


def _interleave(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether they take turns in memory without meeting, as two blocks of columns do."""
    distance = b.storage_offset() * b.itemsize - a.storage_offset() * a.itemsize
    periods = {stride * x.itemsize for x in (a, b) for stride in x.stride() if stride}
    return any(
        _reach_within(period, a) <= distance % period <= period - _reach_within(period, b)
        for period in periods
    )


def _updates_are_apart(
    arguments: Sequence[Any], watched: list[int], updated: Collection[int]
) -> bool:
    return all(
        _interleave(arguments[a], arguments[b])
        for group in _groups(arguments, watched)
        for a, b in _neighbours(arguments, group)
        if a in updated or b in updated
    )


def _merged_layouts(arguments: Sequence[Any], watched: list[int]) -> list[object]:
    """All that a graph may assume of the inputs that AOTAutograd may have merged."""

    def place(position: int) -> object:
        x = arguments[position]
        base = x if x._base is None else x._base
        return position, x.storage_offset(), base.shape, base.stride(), base.storage_offset()

    def may_be_merged(group: list[int]) -> bool:
        is_dense = all(arguments[position].is_contiguous() for position in group)
        return not is_dense or any(_neighbours(arguments, group))

    groups = filter(may_be_merged, _groups(arguments, watched))
    return [[place(position) for position in group] for group in groups]


def guard_sharing(
    compiled: Callable[..., Any],
    uncompiled: Callable[..., Any],
    inputs: Sequence[Any],
    is_updated: Sequence[bool],
) -> Callable[..., Any]:
    """Runs `uncompiled` for arguments that share memory otherwise than the graph assumes.

    `is_updated` has an entry for each input of the traced graph.
    """
    if not any(is_updated):
        return compiled
    # Where AOTAutograd has merged inputs or taken them apart, its positions are not the caller's.
    is_merged = len(is_updated) != len(inputs)
    updated = set(itertools.compress(range(len(inputs)), is_updated))
    # Weights that are only read are left out, since a model has hundreds and each costs time.
    watched = [
        position
        for position, x in enumerate(inputs)
        if isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and (is_merged or position in updated or not isinstance(x, torch.nn.Parameter))
    ]
    if len(watched) < 2:
        return compiled
    traced = _merged_layouts(inputs, watched) if is_merged else None

    def call(*arguments: Any) -> Any:
        if is_merged:
            is_as_traced = _merged_layouts(arguments, watched) == traced
        else:
            is_as_traced = _updates_are_apart(arguments, watched, updated)
        if is_as_traced:
            return compiled(*arguments)
        Device.warn(
            "an input that is updated in place shares memory with another in a way that the "
            "graph was not traced for, so PyTorch runs this call"
        )
        return uncompiled(*arguments)

    return call
