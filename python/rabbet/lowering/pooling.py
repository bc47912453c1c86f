"""Average and max pooling, with fixed or adaptive windows."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch

from rabbet._native import DType, MapOp, ReduceKind
from rabbet.dtypes import TORCH_DTYPES, is_float
from rabbet.host_call import readers
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, lowers
from rabbet.sizes import Size

aten = torch.ops.aten

# A window of up to this many elements is pointwise work, which fuses with whatever reads it.
_MOST_UNROLLED = 27


@dataclasses.dataclass(frozen=True)
class _Windows:
    """The windows along one axis."""

    axis: int
    extent: Size
    count: Size
    length: Size  # of the longest
    starts: Expr  # a position for each window; those of padding are negative
    ends: Expr  # where each stops holding elements of the operand
    stride: Size | None = None  # None if the windows are not evenly spaced
    dilation: int = 1
    before: int = 0  # the padding that the windows reach
    after: int = 0
    shortest: float = math.inf  # no window ends sooner, apart from its padding

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.after > 0

    @property
    def has_short_windows(self) -> bool:
        return self.is_padded or self.stride is None

    @property
    def is_tiling(self) -> bool:
        """Whether each window starts where the last one ends."""
        return self.stride == self.length and self.dilation == 1 and not self.is_padded


def _per_axis(numbers: int | Sequence[int], count: int) -> list[int]:
    numbers = [numbers] if isinstance(numbers, int) else list(numbers)
    if not all(isinstance(number, int) for number in numbers):
        raise Declined("its window changes from call to call")
    return numbers * count if len(numbers) == 1 else numbers


def _even_windows(
    op: Operation,
    x: Expr,
    axis: int,
    length: Size,
    stride: Size,
    padding: int = 0,
    dilation: int = 1,
    overhang: int = 0,
) -> _Windows:
    """`overhang` is the most by which the last window may pass the padding."""
    extent, count = x.shape[axis], op.shape[axis]
    reach = (length - 1) * dilation + 1
    past_end = (count - 1) * stride + reach - padding - extent
    after = max(past_end, 0) if isinstance(past_end, int) else padding + overhang
    starts = op.iota(count) * stride - padding
    ends = (starts + reach).at_most(extent)
    return _Windows(axis, extent, count, length, starts, ends, stride, dilation, padding, after)


def _fixed_windows(
    op: Operation,
    x: Expr,
    axis_count: int,
    lengths: Sequence[int],
    strides: Sequence[int],
    paddings: int | Sequence[int],
    dilations: int | Sequence[int],
    ceil_mode: bool,
) -> list[_Windows]:
    given = (_per_axis(n, axis_count) for n in (lengths, strides or lengths, paddings, dilations))
    axes = range(x.rank - axis_count, x.rank)
    return [
        _even_windows(op, x, axis, length, stride, padding, dilation, (stride - 1) * ceil_mode)
        for axis, length, stride, padding, dilation in zip(axes, *given, strict=True)
    ]


def _adaptive_windows(op: Operation, x: Expr, axis: int) -> _Windows:
    extent, count = x.shape[axis], op.shape[axis]
    if extent == 0 or count == 0:
        raise Declined("an axis is empty")
    if count == 1:
        return _even_windows(op, x, axis, extent, extent)
    if isinstance(extent, int) and isinstance(count, int):
        if extent % count == 0:
            return _even_windows(op, x, axis, extent // count, extent // count)
        lengths = [math.ceil((i + 1) * extent / count) - i * extent // count for i in range(count)]
        length: Size = max(lengths)
        shortest = min(lengths)
    else:
        traced = op.node.all_input_nodes[0].meta["val"]
        length = op.tensors.size(traced.shape[axis] // op.results[0].shape[axis] + 2)
        shortest = 1
    number = op.iota(count)
    ends = ((number + 1) * extent + (count - 1)) / count
    return _Windows(axis, extent, count, length, number * extent / count, ends, shortest=shortest)


@dataclasses.dataclass(frozen=True)
class _Tap:
    """One element of every window or, with the windows' own axes last, all of them."""

    value: Expr  # the filling where a window has no such element
    positions: list[Expr]  # on each pooled axis


class _Pool:
    def __init__(self, op: Operation, x: Expr, windows: list[_Windows], filling: float) -> None:
        self._op = op
        self._windows = windows
        self._filling = filling
        self._rank = x.rank
        for w in windows:
            if w.is_padded:
                x = x.new(op.graph.pad(x.value, w.axis, w.before, w.after, filling))
        lengths = [w.length for w in windows if isinstance(w.length, int)]
        self._window_axes: list[int] = []
        if len(lengths) < len(windows) or math.prod(lengths) > _MOST_UNROLLED or self._is_grouped():
            self._window_axes = list(range(x.rank, x.rank + len(windows)))
            self.taps = [self._whole_windows(x)]
        else:
            self.taps = [self._tap(x, at) for at in itertools.product(*map(range, lengths))]

    def _is_grouped(self) -> bool:
        """Whether the windows are groups of one axis, which a product's epilogue can reduce."""
        is_tiling = all(w.is_tiling and w.count * w.length == w.extent for w in self._windows)
        lengths = [w.length for w in self._windows if w.length != 1]
        return is_tiling and lengths in ([2], [4], [8], [16], [24])

    def _read(self, x: Expr, w: _Windows, index: Expr) -> Expr:
        # A remainder, unlike a minimum, leaves an index that needs no check.
        index = index.map(MapOp.rem, w.extent) if w.stride is None else index
        return x.new(self._op.graph.take(x.value, w.axis, index.value))

    def _filled(self, value: Expr, positions: list[Expr], may_pass_end: list[bool]) -> _Tap:
        for w, position, may_pass in zip(self._windows, positions, may_pass_end, strict=True):
            if may_pass:
                value = value.where(position < w.ends.along(w.axis, value.rank), self._filling)
        return _Tap(value, positions)

    def _tap(self, x: Expr, offsets: Sequence[int]) -> _Tap:
        positions = []
        for w, offset in zip(self._windows, offsets, strict=True):
            position = w.starts + offset * w.dilation
            positions.append(position.along(w.axis, x.rank))
            if w.stride is None:
                x = self._read(x, w, position)
            else:
                x = x.slice(w.axis, offset * w.dilation, w.count, w.stride)
        pairs = zip(self._windows, offsets, strict=True)
        return self._filled(x, positions, [offset >= w.shortest for w, offset in pairs])

    def _whole_windows(self, x: Expr) -> _Tap:
        op, rank = self._op, self._rank + len(self._windows)
        for w in reversed(self._windows):
            if w.is_tiling:
                shape = [*x.shape[: w.axis], w.count, w.length, *x.shape[w.axis + 1 :]]
                x = x.slice(w.axis, 0, w.count * w.length).reshape(shape)
            else:
                starts = w.starts if w.stride is None else op.iota(w.count) * w.stride
                x = self._read(x, w, starts.unsqueeze(1) + op.iota(w.length).scaled(w.dilation))
        first = self._windows[0].axis
        order = [*range(first), *range(first, rank, 2), *range(first + 1, rank, 2)]
        positions = [
            w.starts.along(w.axis, rank) + (op.iota(w.length) * w.dilation).along(axis, rank)
            for w, axis in zip(self._windows, self._window_axes, strict=True)
        ]
        x = x.new(op.graph.permute(x.value, order))
        return self._filled(x, positions, [w.stride is None for w in self._windows])

    def fold(self, kind: ReduceKind, term: Callable[[_Tap], Expr]) -> Expr:
        """Reduces a term of each element over its window."""
        pairwise = MapOp.add if kind == ReduceKind.sum else MapOp[kind.name]
        total = functools.reduce(lambda a, b: a.map(pairwise, b), map(term, self.taps))
        return total.reduce(kind, self._window_axes, keep=False)

    def position_of(self, largest: Expr) -> Expr:
        """As in eager, the last NaN of a window, or else the first of its largest elements."""
        plane = math.prod(w.extent for w in self._windows)
        is_small = isinstance(plane, int) and plane < 2**30
        dtype = DType.i32 if is_small else DType.i64
        largest = largest.reshape([*largest.shape, *[1] * len(self._window_axes)])

        def rank_of(tap: _Tap) -> Expr:
            """The least of these wins. That of a NaN is negative."""
            flat, wins = tap.positions[0].to(dtype).like(0), tap.value.eq(largest)
            for w, position in zip(self._windows, tap.positions, strict=True):
                flat = flat * w.extent + position
                if w.has_short_windows:
                    ends = w.ends.along(w.axis, position.rank)
                    wins = wins & (position >= 0) & (position < ends)
            return flat.where(wins, plane).unless(tap.value.ne(tap.value), ~flat)

        least = self.fold(ReduceKind.min, rank_of)
        return least.unless(least < 0, ~least)


def _average(op: Operation, x: Expr, windows: list[_Windows], divisor: Operand) -> Expr:
    return _Pool(op, x.widen(), windows, 0).fold(ReduceKind.sum, lambda tap: tap.value) / divisor


def _count_elements(x: Expr, windows: list[_Windows], with_padding: bool) -> Operand:
    fixed_count: Size = 1
    counts = []
    for w in windows:
        if not w.has_short_windows or (with_padding and w.after <= w.before):
            fixed_count = fixed_count * w.length
        elif with_padding:
            ends = (w.starts + w.length).at_most(w.extent + w.before)
            counts.append((ends - w.starts).along(w.axis, x.rank))
        else:
            counts.append((w.ends - w.starts.at_least(0)).along(w.axis, x.rank))
    return functools.reduce(Expr.__mul__, counts).scaled(fixed_count) if counts else fixed_count


def _average_pool(
    axis_count: int,
    op: Operation,
    x: Expr,
    lengths: Sequence[int],
    strides: Sequence[int] = (),
    paddings: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Expr:
    windows = _fixed_windows(op, x, axis_count, lengths, strides, paddings, 1, ceil_mode)
    return _average(op, x, windows, divisor or _count_elements(x, windows, counts_padding))


def _adaptive_average_pool(op: Operation, x: Expr, counts: Sequence[Size]) -> Expr:
    windows = [_adaptive_windows(op, x, axis) for axis in range(x.rank - len(counts), x.rank)]
    return _average(op, x, windows, _count_elements(x, windows, with_padding=False))


def _largest(op: Operation, x: Expr, windows: list[_Windows]) -> list[Expr | None]:
    lowest = -math.inf if is_float(x.dtype) else torch.iinfo(TORCH_DTYPES[x.dtype]).min
    pool = _Pool(op, x, windows, lowest)
    largest = pool.fold(ReduceKind.max, lambda tap: tap.value).cast(x.dtype)
    return [largest, pool.position_of(largest) if any(readers(op.node, (1,))) else None]


def _max_pool(
    axis_count: int,
    op: Operation,
    x: Expr,
    lengths: Sequence[int],
    strides: Sequence[int] = (),
    paddings: int | Sequence[int] = 0,
    dilations: int | Sequence[int] = 1,
    ceil_mode: bool = False,
) -> list[Expr | None]:
    windows = _fixed_windows(op, x, axis_count, lengths, strides, paddings, dilations, ceil_mode)
    may_be_empty = any(w.before > 0 and w.dilation > 1 for w in windows)
    if may_be_empty and any(readers(op.node, (1,))):
        raise Declined("a dilated window may hold only padding, where eager's index is arbitrary")
    return _largest(op, x, windows)


def _adaptive_max_pool(op: Operation, x: Expr, counts: Sequence[Size]) -> list[Expr | None]:
    axes = range(x.rank - len(counts), x.rank)
    return _largest(op, x, [_adaptive_windows(op, x, axis) for axis in axes])


for _count in (2, 3):
    lowers(getattr(aten, f"avg_pool{_count}d").default)(functools.partial(_average_pool, _count))
    lowers(getattr(aten, f"_adaptive_avg_pool{_count}d").default)(_adaptive_average_pool)
    lowers(getattr(aten, f"adaptive_max_pool{_count}d").default)(_adaptive_max_pool)
    _with_indices = getattr(aten, f"max_pool{_count}d_with_indices").default
    lowers(_with_indices)(functools.partial(_max_pool, _count))
