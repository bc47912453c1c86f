"""Gradients of pools. Each element sums over the windows that hold it."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch

from rabbet._native import DType, MapOp
from rabbet.lowering import indexing
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, lowers
from rabbet.lowering.windows import MOST_UNROLLED, Pooling, Windows, count_elements, read_at
from rabbet.sizes import Size, example, examples

aten = torch.ops.aten


# Gives each element what a pooled tensor holds for one of that element's windows.
_Read = Callable[[Expr], Expr]


def _pooling(op: Operation) -> Pooling:
    return Pooling(op, op.results[0], op.node.all_input_nodes[0].meta["val"])


def _most_overlaps(pooling: Pooling, w: Windows) -> Size:
    """The most windows that hold one element."""
    if w.stride is None:
        count, extent = pooling.pooled.shape[w.axis], pooling.whole.shape[w.axis]
        return pooling.op.tensors.size((count - 1) // extent + 2)
    if isinstance(w.reach, int) and isinstance(w.stride, int):
        return math.ceil(w.reach / w.stride)
    return 1  # one window of the whole axis


def _window_of(w: Windows, position: Expr, step: Operand) -> tuple[Expr, Expr]:
    """For each position, the number of one of its windows, modulo their count, and whether that
    window holds it. Each step below `_most_overlaps` gives another window.

    The number has no minimum or maximum in it, so that it becomes part of a load's offset.
    """
    if w.stride is None:
        number = position * w.count / w.extent + step
        return number, number * w.extent < (position + 1) * w.count
    position = position + w.before
    latest = position / w.stride
    is_reached = position.map(MapOp.rem, w.stride) + position.like(step) * w.stride < w.reach
    exists = (latest >= step) & (latest - step < w.count)
    return latest + position.like(step) * (w.count - 1), is_reached & exists


def _repeated(pooled: Expr, w: Windows) -> Expr:
    before, after = pooled.shape[: w.axis], pooled.shape[w.axis + 1 :]
    repeated = pooled.unsqueeze(w.axis + 1).expand([*before, w.count, w.length, *after])
    return repeated.reshape([*before, w.extent, *after])


def _can_unroll(op: Operation, windows: list[Windows]) -> bool:
    overlaps = [_most_overlaps(_pooling(op), w) for w in windows]
    return (
        all(isinstance(n, int) for n in overlaps) and math.prod(examples(overlaps)) <= MOST_UNROLLED
    )


def _unrolled(op: Operation, windows: list[Windows], share: Callable[[_Read], Expr]) -> Expr:
    """The sum of the shares of each element's windows, as pointwise work."""
    gathered = [w for w in windows if not w.is_partition]

    def term(steps: Sequence[int]) -> Expr:
        numbers, holds = {}, {}
        for w, step in zip(gathered, steps, strict=True):
            numbers[w.axis], holds[w.axis] = _window_of(w, op.iota(w.extent), step)

        def read(pooled: Expr) -> Expr:
            partitions = (w for w in windows if w.is_partition)
            return functools.reduce(_repeated, partitions, read_at(pooled, numbers))

        value = share(read)
        for axis, condition in holds.items():
            value = value.where(condition.along(axis, value.rank), 0)
        return value

    ranges = (range(example(_most_overlaps(_pooling(op), w))) for w in gathered)
    return functools.reduce(Expr.__add__, map(term, itertools.product(*ranges)))


def _spread(op: Operation, shares: Expr, windows: list[Windows]) -> Expr:
    """Gives each element the sum of its windows' shares. One axis after another takes fewer
    reads, which count on a CPU. All at once stores nothing between them, which counts on a GPU."""
    if (op.for_gpu or len(windows) == 1) and _can_unroll(op, windows):
        return _unrolled(op, windows, lambda read: read(shares))
    if len(windows) > 1:
        return _spread(op, _spread(op, shares, windows[:1]), windows[1:])
    (w,) = windows
    steps = op.iota(_most_overlaps(_pooling(op), w))
    numbers, holds = _window_of(w, op.iota(w.extent).unsqueeze(1), steps)
    # A remainder, unlike a minimum, leaves an index that needs no check.
    every = op.graph.take(shares.value, w.axis, numbers.map(MapOp.rem, w.count).value)
    holds = holds.reshape([*numbers.shape, *[1] * (shares.rank - w.axis - 1)])
    return shares.new(every).where(holds, 0).sum([w.axis + 1], keep=False)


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


def _to_largest(op: Operation, gradient: Expr, indices: Expr, windows: list[Windows]) -> Expr:
    """A CPU adds each window's gradient at its index, which on a GPU would take atomics."""
    plane = math.prod(w.extent for w in windows)
    if not op.for_gpu:
        planes = op.shape[: windows[0].axis]
        flat = [*planes, math.prod(w.count for w in windows)]
        zeros = op.wide(0).expand([*planes, plane])
        sums = indexing.add_along(op, zeros, -1, indices.reshape(flat), gradient.reshape(flat))
        return sums.reshape(op.shape)
    if not _can_unroll(op, windows):
        raise Declined(f"an element may get the gradients of over {MOST_UNROLLED} windows")
    dtype = DType.i32 if isinstance(plane, int) and plane < 2**31 else DType.i64
    own = op.typed(0, dtype)
    for w in windows:
        own = own * w.extent + op.iota(w.extent).along(w.axis, gradient.rank)
    return _unrolled(
        op, windows, lambda read: read(gradient).widen().where(own.eq(read(indices)), 0)
    )


def _max_pool_backward(
    axis_count: int,
    op: Operation,
    gradient: Expr,
    _x: Expr,
    lengths: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    ceil_mode: bool,
    indices: Expr,
) -> Expr:
    windows = _pooling(op).fixed_windows(
        axis_count, lengths, strides, paddings, dilations, ceil_mode
    )
    if any(w.may_be_empty for w in windows):
        raise Declined("a dilated window may hold only padding, where eager's index is arbitrary")
    return _to_largest(op, gradient, indices, windows)


def _adaptive_max_pool_backward(
    axis_count: int, op: Operation, gradient: Expr, _x: Expr, indices: Expr
) -> Expr:
    return _to_largest(op, gradient, indices, _pooling(op).adaptive_windows(axis_count))


for _count in (2, 3):
    for _name, _lowering in (
        (f"avg_pool{_count}d_backward", _average_pool_backward),
        (f"_adaptive_avg_pool{_count}d_backward", _adaptive_average_pool_backward),
        (f"max_pool{_count}d_with_indices_backward", _max_pool_backward),
        (f"adaptive_max_pool{_count}d_backward", _adaptive_max_pool_backward),
    ):
        lowers(getattr(aten, _name).default)(functools.partial(_lowering, _count))
