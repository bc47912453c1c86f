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
from rabbet.lowering.windows import MOST_UNROLLED, Pooling, Windows, count_elements, read_at
from rabbet.sizes import Size

aten = torch.ops.aten


@dataclasses.dataclass(frozen=True)
class _Tap:
    """One element of every window or, with the windows' own axes last, all of them."""

    value: Expr  # the filling where a window has no such element
    positions: list[Expr]  # on each pooled axis


class _Pool:
    def __init__(self, op: Operation, x: Expr, windows: list[Windows], filling: float) -> None:
        self._op = op
        self._windows = windows
        self._filling = filling
        self._rank = x.rank
        for w in windows:
            if w.is_padded:
                x = x.new(op.graph.pad(x.value, w.axis, w.before, w.after, filling))
        lengths = [w.length for w in windows if isinstance(w.length, int)]
        self._window_axes: list[int] = []
        if len(lengths) < len(windows) or math.prod(lengths) > MOST_UNROLLED or self._is_grouped():
            self._window_axes = list(range(x.rank, x.rank + len(windows)))
            self.taps = [self._whole_windows(x)]
        else:
            self.taps = [self._tap(x, at) for at in itertools.product(*map(range, lengths))]

    def _is_grouped(self) -> bool:
        """Whether the windows are groups of one axis, which a product's epilogue can reduce."""
        lengths = [w.length for w in self._windows if w.length != 1]
        return all(w.is_partition for w in self._windows) and lengths in ([2], [4], [8], [16], [24])

    def _read(self, x: Expr, w: Windows, index: Expr) -> Expr:
        # A remainder, unlike a minimum, leaves an index that needs no check.
        index = index.map(MapOp.rem, w.extent) if w.stride is None else index
        return x.new(self._op.graph.take(x.value, w.axis, index.value))

    def _filled(self, value: Expr, positions: list[Expr], may_pass_end: list[bool]) -> _Tap:
        for w, position, may_pass in zip(self._windows, positions, may_pass_end, strict=True):
            if may_pass:
                value = value.where(position < w.ends.along(w.axis, value.rank), self._filling)
        return _Tap(value, positions)

    def _tap(self, x: Expr, offsets: Sequence[int]) -> _Tap:
        positions, uneven = [], {}
        for w, offset in zip(self._windows, offsets, strict=True):
            position = w.starts + offset * w.dilation
            positions.append(position.along(w.axis, x.rank))
            if w.stride is None:
                uneven[w.axis] = position
            else:
                x = x.slice(w.axis, offset * w.dilation, w.count, w.stride)
        x = read_at(x, uneven)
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


def _pooling(op: Operation) -> Pooling:
    return Pooling(op, op.node.all_input_nodes[0].meta["val"], op.results[0])


def _is_better_by_axes(windows: list[Windows]) -> bool:
    """Large windows that overlap share the totals of their rows. Uneven ones may overlap too."""
    lengths = [
        w.length
        for w in windows
        if isinstance(w.length, int)
        and (w.stride is None or (isinstance(w.stride, int) and w.stride < w.length))
    ]
    return len(lengths) == len(windows) and max(lengths) <= MOST_UNROLLED < math.prod(lengths)


def _totals(
    op: Operation, x: Expr, windows: list[Windows], kind: ReduceKind, filling: float
) -> Expr:
    for together in [[w] for w in windows] if _is_better_by_axes(windows) else [windows]:
        x = _Pool(op, x, together, filling).fold(kind, lambda tap: tap.value)
    return x


def _average(op: Operation, x: Expr, windows: list[Windows], divisor: Operand) -> Expr:
    return _totals(op, x.widen(), windows, ReduceKind.sum, 0) / divisor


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
    windows = _pooling(op).fixed_windows(axis_count, lengths, strides, paddings, 1, ceil_mode)
    return _average(op, x, windows, divisor or count_elements(x, windows, counts_padding))


def _adaptive_average_pool(op: Operation, x: Expr, counts: Sequence[Size]) -> Expr:
    windows = _pooling(op).adaptive_windows(len(counts))
    return _average(op, x, windows, count_elements(x, windows, with_padding=False))


def _largest(op: Operation, x: Expr, windows: list[Windows]) -> list[Expr | None]:
    lowest = -math.inf if is_float(x.dtype) else torch.iinfo(TORCH_DTYPES[x.dtype]).min
    if not any(readers(op.node, (1,))):
        return [_totals(op, x, windows, ReduceKind.max, lowest).cast(x.dtype), None]
    pool = _Pool(op, x, windows, lowest)
    largest = pool.fold(ReduceKind.max, lambda tap: tap.value).cast(x.dtype)
    return [largest, pool.position_of(largest)]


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
    windows = _pooling(op).fixed_windows(
        axis_count, lengths, strides, paddings, dilations, ceil_mode
    )
    if any(w.may_be_empty for w in windows) and any(readers(op.node, (1,))):
        raise Declined("a dilated window may hold only padding, where eager's index is arbitrary")
    return _largest(op, x, windows)


def _adaptive_max_pool(op: Operation, x: Expr, counts: Sequence[Size]) -> list[Expr | None]:
    return _largest(op, x, _pooling(op).adaptive_windows(len(counts)))


for _count in (2, 3):
    lowers(getattr(aten, f"avg_pool{_count}d").default)(functools.partial(_average_pool, _count))
    lowers(getattr(aten, f"_adaptive_avg_pool{_count}d").default)(_adaptive_average_pool)
    lowers(getattr(aten, f"adaptive_max_pool{_count}d").default)(_adaptive_max_pool)
    _with_indices = getattr(aten, f"max_pool{_count}d_with_indices").default
    lowers(_with_indices)(functools.partial(_max_pool, _count))
