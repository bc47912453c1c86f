"""Gradients of average pools. Each element sums over the windows that hold it, so none scatters."""

import functools
import math
from collections.abc import Sequence

import torch

from rabbet._native import MapOp
from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation, lowers
from rabbet.lowering.windows import MOST_UNROLLED, Pooling, Windows, count_elements
from rabbet.sizes import Size

aten = torch.ops.aten


def _pooling(op: Operation) -> Pooling:
    return Pooling(op, op.results[0], op.node.all_input_nodes[0].meta["val"])


def _most_overlaps(pooling: Pooling, w: Windows) -> Size:
    """The most windows that hold one element."""
    if w.stride is None:
        count, extent = pooling.pooled.shape[w.axis], pooling.whole.shape[w.axis]
        return pooling.op.tensors.size((count - 1) // extent + 2)
    if isinstance(w.length, int) and isinstance(w.stride, int):
        return math.ceil(w.length / w.stride)
    return 1  # one window of the whole axis


def _first_and_last(op: Operation, w: Windows) -> tuple[Expr, Expr]:
    """Of the windows that hold each element. If none does, the last comes before the first."""
    position = op.iota(w.extent) + w.before
    if w.stride is None:
        return position * w.count / w.extent, ((position + 1) * w.count - 1) / w.extent
    first = (position + (w.stride - w.length)).at_least(0) / w.stride
    return first, (position / w.stride).at_most(w.count - 1)


def _spread_along(op: Operation, shares: Expr, w: Windows, overlaps: Size, unroll: bool) -> Expr:
    before, after = shares.shape[: w.axis], shares.shape[w.axis + 1 :]
    if w.is_tiling and w.count * w.length == w.extent:
        repeated = shares.unsqueeze(w.axis + 1).expand([*before, w.count, w.length, *after])
        return repeated.reshape([*before, w.extent, *after])

    def share(window: Expr, last: Expr) -> Expr:
        # A remainder, unlike a minimum, leaves an index that needs no check.
        read = op.graph.take(shares.value, w.axis, window.map(MapOp.rem, w.count).value)
        holds = (window <= last).reshape([*window.shape, *[1] * len(after)])
        return shares.new(read).where(holds, 0)

    first, last = _first_and_last(op, w)
    if isinstance(overlaps, int) and (unroll or overlaps == 1):
        return functools.reduce(Expr.__add__, (share(first + i, last) for i in range(overlaps)))
    every = share(first.unsqueeze(1) + op.iota(overlaps), last.unsqueeze(1))
    return every.sum([w.axis + 1], keep=False)


def _spread(op: Operation, shares: Expr, windows: list[Windows]) -> Expr:
    """Gives each element the sum of its windows' shares, one axis after another."""
    overlaps = [_most_overlaps(_pooling(op), w) for w in windows]
    unroll = math.prod(n for n in overlaps if isinstance(n, int)) <= MOST_UNROLLED
    for w, most in zip(windows, overlaps, strict=True):
        shares = _spread_along(op, shares, w, most, unroll)
    return shares


def _average_pool_backward(
    axis_count: int,
    op: Operation,
    gradient: Expr,
    _x: Expr,
    lengths: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Expr:
    windows = _pooling(op).fixed_windows(axis_count, lengths, strides, paddings, 1, ceil_mode)
    shares = gradient.widen() / (divisor or count_elements(gradient, windows, counts_padding))
    return _spread(op, shares, windows)


def _adaptive_average_pool_backward(
    axis_count: int, op: Operation, gradient: Expr, _x: Expr
) -> Expr:
    windows = _pooling(op).adaptive_windows(axis_count)
    shares = gradient.widen() / count_elements(gradient, windows, with_padding=False)
    return _spread(op, shares, windows)


for _count in (2, 3):
    for _name, _lowering in (
        (f"avg_pool{_count}d_backward", _average_pool_backward),
        (f"_adaptive_avg_pool{_count}d_backward", _adaptive_average_pool_backward),
    ):
        lowers(getattr(aten, _name).default)(functools.partial(_lowering, _count))
