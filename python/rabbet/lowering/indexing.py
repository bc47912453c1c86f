"""Reads and writes at positions that tensors give."""

import dataclasses
import math
from collections.abc import Sequence

import torch
import torch._dynamo._trace_wrapped_higher_order_op  # It defines `flex_lib`.
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rabbet._native import DType, ReduceKind, Value
from rabbet.dtypes import TORCH_DTYPES, is_float
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, lowers
from rabbet.sizes import Size, examples

aten = torch.ops.aten

_INDEXED = -1  # in `follows`: this axis of the base takes the next index
_REDUCTIONS = {
    "sum": ReduceKind.sum,
    "add": ReduceKind.sum,
    "mean": ReduceKind.sum,
    "prod": ReduceKind.product,
    "multiply": ReduceKind.product,
    "amax": ReduceKind.max,
    "max": ReduceKind.max,
    "amin": ReduceKind.min,
    "min": ReduceKind.min,
}


def _identity(kind: ReduceKind, dtype: DType) -> float:
    if kind in (ReduceKind.sum, ReduceKind.product):
        return int(kind == ReduceKind.product)
    if is_float(dtype):
        return -math.inf if kind == ReduceKind.max else math.inf
    if dtype == DType.boolean:
        return kind == ReduceKind.min
    limits = torch.iinfo(TORCH_DTYPES[dtype])
    return limits.min if kind == ReduceKind.max else limits.max


@dataclasses.dataclass(frozen=True)
class _Places:
    """Elements of a base, as the builder's gather and scatter name them."""

    follows: list[int]
    indices: list[Expr]  # all of one shape, which is that of the elements

    @property
    def shape(self) -> list[Size]:
        return self.indices[0].shape

    def read(self, base: Expr) -> Expr:
        return base.new(base.graph.gather(base.value, self.follows, self._values()))

    def write(self, op: Operation, base: Expr, source: Expr) -> Expr:
        if op.for_gpu and torch.are_deterministic_algorithms_enabled():
            raise Declined("determinism is on, and threads may write to one place")
        return self._scatter(base, source, accumulate=False)

    def add(self, op: Operation, base: Expr, source: Expr, eager_is_ordered: bool) -> Expr:
        if base.dtype == DType.boolean:
            raise Declined("it accumulates booleans")
        if op.for_gpu and base.dtype not in (DType.i32, DType.i64):
            # Decompositions scatter where eager's own kernels gather.
            if eager_is_ordered or op.within or torch.are_deterministic_algorithms_enabled():
                raise Declined("eager adds in a fixed order, which atomic additions do not")
            if not is_float(base.dtype):
                raise Declined(f"the GPU cannot add {base.dtype.name} atomically")
        return self._scatter(base.widen(), source.widen(), accumulate=True)

    def reduce(
        self, op: Operation, base: Expr, source: Expr, name: str, include_self: bool
    ) -> Expr:
        """As scatter_reduce does. An element that nothing reaches keeps its value."""
        if name not in _REDUCTIONS or base.dtype in (DType.f8e4m3, DType.f8e5m2):
            raise Declined(f"eager has no reduction {name} of {base.dtype.name}")
        kind = _REDUCTIONS[name]
        if kind in (ReduceKind.sum, ReduceKind.product):
            base, source = base.widen(), source.widen()
        if not include_self:  # whichever thread writes last, it writes the same
            base = self._scatter(base, base.like(_identity(kind, base.dtype)), accumulate=False)
        if kind == ReduceKind.sum:
            total = self.add(op, base, source, eager_is_ordered=False)
            return self._mean(op, total, include_self) if name == "mean" else total
        rounds = kind == ReduceKind.product and is_float(base.dtype)
        if rounds and op.for_gpu and torch.are_deterministic_algorithms_enabled():
            raise Declined("determinism is on, and threads multiply in any order")
        elements = source.expand(self.shape).value
        return base.new(
            op.graph.scatter_reduce(kind, base.value, elements, self.follows, self._values())
        )

    def _mean(self, op: Operation, total: Expr, include_self: bool) -> Expr:
        own = op.typed(int(include_self), DType.i32).expand(total.shape)
        count = self._scatter(own, own.like(1), accumulate=True).at_least(1)
        if is_float(total.dtype):
            return total / count
        return total.new(
            op.graph.floor_divide(total.to(DType.i64).value, count.to(DType.i64).value)
        )

    def _scatter(self, base: Expr, source: Expr, accumulate: bool) -> Expr:
        elements = source.expand(self.shape).value
        graph = base.graph
        return base.new(
            graph.scatter(base.value, elements, self.follows, self._values(), accumulate)
        )

    def _values(self) -> list[Value]:
        return [index.value for index in self.indices]


def _each_element(base: Expr, dim: int, index: Expr) -> _Places:
    """As gather and scatter take their index: one position on `dim` for each element."""
    axis = base.axis(dim)
    follows = [_INDEXED if i == axis else i for i in range(base.rank)]
    return _Places(follows, [index.with_an_axis().to(DType.i64)])


def _each_slice(base: Expr, dim: int, index: Expr) -> _Places:
    """As index_select takes its index: one position on `dim` for each slice."""
    axis, index, shape = base.axis(dim), index.with_an_axis(), base.shape
    shape[axis] = index.shape[0]
    return _each_element(base, axis, index.along(axis, base.rank).expand(shape))


def _wrapped(index: Expr, extent: Size) -> Expr:
    index = index.to(DType.i64)
    return (index + extent).where(index < 0, index)


def _subscripted(base: Expr, subscripts: Sequence[Expr | None]) -> _Places:
    """As in `base[:, i, j]`."""
    given = {axis: index for axis, index in enumerate(subscripts) if index is not None}
    if not given or any(index.dtype in (DType.boolean, DType.u8) for index in given.values()):
        raise Declined("it is indexed by a mask")
    indices = [_wrapped(index, base.shape[axis]) for axis, index in given.items()]
    common = sum(indices[1:], indices[0]).shape
    # The indices' axes replace the indexed ones if those are neighbours, and else come first.
    first = min(given) if max(given) - min(given) < len(given) else 0
    others = [axis for axis in range(base.rank) if axis not in given]
    before, after = others[:first], others[first:]
    extents = base.shape
    shape = [*(extents[axis] for axis in before), *common, *(extents[axis] for axis in after)]
    follows = [_INDEXED] * base.rank
    for position, axis in enumerate(others):
        follows[axis] = position if position < first else position + len(common)
    trailing = [1] * len(after)
    return _Places(follows, [i.reshape([*i.shape, *trailing]).expand(shape) for i in indices])


@lowers(aten.embedding.default)
def embedding(op: Operation, table: Expr, index: Expr, *_for_gradients: object) -> Expr:
    return table.new(op.graph.take(table.value, 0, index.to(DType.i64).value))


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(
    op: Operation, gradient: Expr, index: Expr, _rows: Size, padding: Size, by_frequency: bool
) -> Expr:
    if by_frequency:
        raise Declined("it scales gradients by frequency")
    index = index.to(DType.i64).unsqueeze(-1)
    gradient = gradient if padding == -1 else gradient.unless(index.eq(padding), 0)
    places = _Places([_INDEXED, gradient.rank - 1], [index.expand(gradient.shape)])
    return places.add(op, op.wide(0).expand(op.shape), gradient, eager_is_ordered=True)


@lowers(aten.index_select.default)
def index_select(op: Operation, x: Expr, dim: int, index: Expr) -> Expr:
    x = x.with_an_axis()
    return _each_slice(x, dim, index).read(x).reshape(op.shape)


@lowers(aten.gather.default)
def gather(op: Operation, x: Expr, dim: int, index: Expr, **_sparse_grad: bool) -> Expr:
    if 0 in index.shape:
        return op.typed(0).expand(op.shape)
    x = x.with_an_axis()
    return _each_element(x, dim, index).read(x).reshape(op.shape)


def _repeats_rows(x: Expr, subscripts: Sequence[Expr | None]) -> bool:
    """Whether the last subscript is a vector of columns, the same for every row, and the others
    take more rows than there are, as in upsampling."""
    *earlier, columns = subscripts
    rows = [i for i in earlier if i is not None]
    if len(subscripts) != x.rank or columns is None or columns.rank != 1 or not rows:
        return False
    first = len(earlier) - len(rows)
    if None in earlier[first:] or any(i.rank < 2 or i.shape[-1] != 1 for i in rows):
        return False
    taken = sum(rows[1:], rows[0].to(DType.i64)).shape
    return math.prod(examples(taken)) > math.prod(examples(x.shape[first:-1]))


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(op: Operation, x: Expr, subscripts: Sequence[Expr | None]) -> Expr:
    strides = op.node.all_input_nodes[0].meta["val"].stride()
    has_dense_rows = bool(strides) and statically_known_true(strides[-1] == 1)
    if op.for_gpu or not (has_dense_rows and _repeats_rows(x, subscripts)):
        return _subscripted(x, subscripts).read(x)
    # A CPU picks columns a lane at a time, and copies rows a vector at a time.
    *rows, columns = subscripts
    picked = _subscripted(x, [*[None] * len(rows), columns]).read(x)
    rows = [None if i is None else i.squeeze(i.rank - 1) for i in rows]
    return _subscripted(picked, rows).read(picked)


def _flat(x: Expr) -> Expr:
    return x.reshape([math.prod(x.shape)])


@lowers(aten.take.default)
def take(op: Operation, x: Expr, positions: Expr) -> Expr:
    return index(op, _flat(x), [positions])


@lowers(aten.flip.default)
def flip(op: Operation, x: Expr, dims: Sequence[int]) -> Expr:
    for dim in dims if x.rank else []:
        extent = x.shape[dim]
        x = _each_slice(x, dim, -op.iota(extent) + (extent - 1)).read(x) if extent != 1 else x
    return x


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    op: Operation, x: Expr, subscripts: Sequence[Expr | None], source: Expr, add: bool = False
) -> Expr:
    source = op.rounded(source)
    mask = subscripts[0] if len(subscripts) == 1 else None
    if mask is not None and mask.dtype == DType.boolean and source.rank == 0:
        mask = mask.reshape([*mask.shape, *[1] * (x.rank - mask.rank)])
        return x.unless(mask, x + source if add else source)
    places = _subscripted(x, subscripts)
    while source.rank > len(places.shape):
        source = source.squeeze(0)
    if not add:
        return places.write(op, x, source)
    # Tracing gives the unsafe one for the gradient of `interpolate`, whose kernels do not sort.
    return places.add(op, x, source, eager_is_ordered=op.node.target is aten.index_put.default)


@lowers(torch.ops.flex_lib.zeros_and_scatter.default)
def gradient_of_capture(
    op: Operation, _shape: object, indices: Sequence[Expr], source: Expr
) -> Expr:
    """Of a tensor that FlexAttention's score function indexes. Inductor adds atomically too."""
    if not indices:
        return source.widen().sum(list(range(source.rank)), keep=False)
    zeros = op.wide(0).expand(op.shape)
    alone = dataclasses.replace(op, within=())
    return _subscripted(zeros, indices).add(alone, zeros, source, eager_is_ordered=False)


@lowers(aten.put.default)
def put(op: Operation, x: Expr, positions: Expr, source: Expr, add: bool = False) -> Expr:
    places, base, source = _subscripted(_flat(x), [_flat(positions)]), _flat(x), _flat(source)
    if add:
        return places.add(op, base, source, eager_is_ordered=False).reshape(op.shape)
    return places.write(op, base, op.rounded(source)).reshape(op.shape)


@lowers(aten.index_copy.default)
def index_copy(op: Operation, x: Expr, dim: int, index: Expr, source: Expr) -> Expr:
    x = x.with_an_axis()
    return _each_slice(x, dim, index).write(op, x, op.rounded(source)).reshape(op.shape)


@lowers(aten.index_add.default)
def index_add(
    op: Operation, x: Expr, dim: int, index: Expr, source: Expr, alpha: Operand = 1
) -> Expr:
    x, source = x.with_an_axis(), source.widen().scaled(op.factor(alpha))
    return _each_slice(x, dim, index).add(op, x, source, eager_is_ordered=False).reshape(op.shape)


def _leading_part(op: Operation, source: Operand, shape: Sequence[Size]) -> Expr:
    """A scatter's source may be larger than its index."""
    if not isinstance(source, Expr) or source.rank == 0:
        return op.rounded(source)
    for axis, extent in enumerate(shape):
        source = source.slice(axis, 0, extent)
    return source


@lowers(aten.scatter.src, aten.scatter.value)
def scatter(op: Operation, x: Expr, dim: int, index: Expr, source: Operand) -> Expr:
    if 0 in index.shape:
        return x
    x = x.with_an_axis()
    places = _each_element(x, dim, index)
    return places.write(op, x, _leading_part(op, source, places.shape)).reshape(op.shape)


def add_along(op: Operation, x: Expr, dim: int, index: Expr, source: Expr) -> Expr:
    places = _each_element(x, dim, index)
    return places.add(op, x, _leading_part(op, source, places.shape), eager_is_ordered=False)


@lowers(aten.scatter_add.default)
def scatter_add(op: Operation, x: Expr, dim: int, index: Expr, source: Expr) -> Expr:
    if 0 in index.shape:
        return x
    return add_along(op, x.with_an_axis(), dim, index, source).reshape(op.shape)


@lowers(aten.scatter_reduce.two, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter_reduce(
    op: Operation,
    x: Expr,
    dim: int,
    index: Expr,
    source: Operand,
    reduce: str,
    include_self: bool = True,
) -> Expr:
    if 0 in index.shape:
        return x
    x = x.with_an_axis()
    places = _each_element(x, dim, index)
    source = _leading_part(op, source, places.shape)
    return places.reduce(op, x, source, reduce, include_self).reshape(op.shape)


@lowers(aten.index_reduce.default)
def index_reduce(
    op: Operation,
    x: Expr,
    dim: int,
    index: Expr,
    source: Expr,
    reduce: str,
    include_self: bool = True,
) -> Expr:
    x = x.with_an_axis()
    return _each_slice(x, dim, index).reduce(op, x, source, reduce, include_self).reshape(op.shape)
