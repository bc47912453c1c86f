"""Where the windows of a pool lie."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import torch

from rabbet._native import MapOp
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation
from rabbet.sizes import Size

# Up to this many terms are pointwise work, which fuses with whatever reads it.
MOST_UNROLLED = 27


@dataclasses.dataclass(frozen=True)
class Windows:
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
    def reach(self) -> Size:
        """From a window's first element to its last, with those that dilation skips."""
        return self.length if self.dilation == 1 else (self.length - 1) * self.dilation + 1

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

    @property
    def is_partition(self) -> bool:
        """Whether each element lies in exactly one window."""
        return self.is_tiling and self.count * self.length == self.extent

    @property
    def may_be_empty(self) -> bool:
        """Whether a window may step over all the elements, and hold only padding."""
        if self.before == 0 or self.dilation == 1:
            return False
        if not (isinstance(self.extent, int) and isinstance(self.count, int)):
            return True
        assert isinstance(self.stride, int)
        starts = range(-self.before, 0, self.stride)[: self.count]
        return any(start % self.dilation >= self.extent for start in starts)


def read_at(x: Expr, positions: Mapping[int, Expr]) -> Expr:
    """Takes a vector of positions on each of these axes. Those past the end read something else.

    It is one gather, since one for each axis would be stored for the next one's sake.
    """
    if not positions:
        return x
    shape = [positions[axis].shape[0] if axis in positions else n for axis, n in enumerate(x.shape)]
    # A remainder, unlike a minimum, leaves an index that needs no check.
    indices = [
        positions[axis].map(MapOp.rem, x.shape[axis]).along(axis, x.rank).expand(shape).value
        for axis in sorted(positions)
    ]
    follows = [-1 if axis in positions else axis for axis in range(x.rank)]
    return x.new(x.graph.gather(x.value, follows, indices))


def _per_axis(numbers: int | Sequence[int], count: int) -> list[int]:
    numbers = [numbers] if isinstance(numbers, int) else list(numbers)
    if not all(isinstance(number, int) for number in numbers):
        raise Declined("its window changes from call to call")
    return numbers * count if len(numbers) == 1 else numbers


@dataclasses.dataclass(frozen=True)
class Pooling:
    """A pool by its operand and its result as they were traced. Its gradient has the same one."""

    op: Operation
    whole: torch.Tensor
    pooled: torch.Tensor

    def _sizes(self, axis: int) -> list[Size]:
        return self.op.tensors.sizes([self.whole.shape[axis], self.pooled.shape[axis]])

    def _last_axes(self, count: int) -> range:
        return range(self.whole.dim() - count, self.whole.dim())

    def fixed_windows(
        self,
        axis_count: int,
        lengths: Sequence[int],
        strides: Sequence[int],
        paddings: int | Sequence[int],
        dilations: int | Sequence[int],
        ceil_mode: bool,
    ) -> list[Windows]:
        numbers = (lengths, strides or lengths, paddings, dilations)
        given = (_per_axis(n, axis_count) for n in numbers)
        axes = self._last_axes(axis_count)
        return [
            self._even(axis, length, stride, padding, dilation, (stride - 1) * ceil_mode)
            for axis, length, stride, padding, dilation in zip(axes, *given, strict=True)
        ]

    def adaptive_windows(self, axis_count: int) -> list[Windows]:
        return [self._adaptive(axis) for axis in self._last_axes(axis_count)]

    def _even(
        self,
        axis: int,
        length: Size,
        stride: Size,
        padding: int = 0,
        dilation: int = 1,
        overhang: int = 0,
    ) -> Windows:
        """`overhang` is the most by which the last window may pass the padding."""
        extent, count = self._sizes(axis)
        reach = (length - 1) * dilation + 1
        past_end = (count - 1) * stride + reach - padding - extent
        after = max(past_end, 0) if isinstance(past_end, int) else padding + overhang
        starts = self.op.iota(count) * stride - padding
        ends = (starts + reach).at_most(extent)
        return Windows(axis, extent, count, length, starts, ends, stride, dilation, padding, after)

    def _adaptive(self, axis: int) -> Windows:
        extent, count = self._sizes(axis)
        if extent == 0 or count == 0:
            raise Declined("an axis is empty")
        if count == 1:
            return self._even(axis, extent, extent)
        if isinstance(extent, int) and isinstance(count, int):
            if extent % count == 0:
                return self._even(axis, extent // count, extent // count)
            lengths = [
                math.ceil((i + 1) * extent / count) - i * extent // count for i in range(count)
            ]
            length: Size = max(lengths)
            shortest = min(lengths)
        else:
            length = self.op.tensors.size(self.whole.shape[axis] // self.pooled.shape[axis] + 2)
            shortest = 1
        number = self.op.iota(count)
        ends = ((number + 1) * extent + (count - 1)) / count
        return Windows(
            axis, extent, count, length, number * extent / count, ends, shortest=shortest
        )


def count_elements(x: Expr, windows: list[Windows], with_padding: bool) -> Operand:
    """The number of elements in each window, by which an average divides."""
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
