"""Operations whose result shares its operand's memory."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from rabbet._native import larger, smaller
from rabbet.device import span
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Lowering, Operation, lowers
from rabbet.sizes import Size

aten = torch.ops.aten

_VIEWS: set[object] = set()


def _lowers_view(*targets: object) -> Callable[[Lowering], Lowering]:
    _VIEWS.update(targets)
    return lowers(*targets)


def is_view(node: Node) -> bool:
    """Whether the node is a view, of its first argument, that has a lowering."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and node.args[0].target in _VIEWS
    return node.target in _VIEWS


def root_of(node: Node) -> Node:
    """The node whose memory a chain of lowered views reads."""
    while is_view(node):
        assert isinstance(node.args[0], Node)
        node = node.args[0]
    return node


def from_start(position: Size, extent: Size) -> Size:
    """A negative position counts from the end. One that varies may have either sign next time."""
    if isinstance(position, int):
        return position + extent if position < 0 else position
    is_negative = smaller(larger(0 - position, 0), 1)
    return position + extent * is_negative


def slice_start(start: Size | None, extent: Size) -> Size:
    if start is None or start == 0:
        return 0
    return smaller(larger(from_start(start, extent), 0), extent)


@_lowers_view(aten.alias.default, aten.detach.default, aten.lift_fresh.default)
def alias(_op: Operation, x: Expr) -> Expr:
    return x


@_lowers_view(aten.view.default, aten._unsafe_view.default)
@_lowers_view(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def reshape(op: Operation, x: Expr, _shape_or_dims: object = None) -> Expr:
    return x.reshape(op.shape)


@_lowers_view(aten.unsqueeze.default)
def unsqueeze(_op: Operation, x: Expr, dim: int) -> Expr:
    return x.unsqueeze(dim)


@_lowers_view(aten.expand.default)
def expand(op: Operation, x: Expr, _shape: object, **_implicit: bool) -> Expr:
    return x.expand(op.shape)


@_lowers_view(aten.permute.default)
def permute(op: Operation, x: Expr, dims: Sequence[int]) -> Expr:
    return x.new(op.graph.permute(x.value, dims))


@_lowers_view(aten.t.default, aten.transpose.int)
def transpose(op: Operation, x: Expr, a: int = 0, b: int = -1) -> Expr:
    return x.new(op.graph.transpose(x.value, a, b)) if x.rank > 1 else x


@_lowers_view(aten.slice.Tensor)
def slice_of(
    op: Operation,
    x: Expr,
    dim: int = 0,
    start: Size | None = None,
    _end: Size | None = None,
    step: Size = 1,
) -> Expr:
    return x.slice(dim, slice_start(start, x.shape[dim]), op.shape[dim], step)


@_lowers_view(aten.select.int)
def select(_op: Operation, x: Expr, dim: int, index: Size) -> Expr:
    return x.slice(dim, from_start(index, x.shape[dim]), 1).squeeze(dim)


@_lowers_view(aten.split.Tensor, aten.split_with_sizes.default)
@_lowers_view(aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)
def split(op: Operation, x: Expr, _sizes: object, dim: int = 0) -> list[Expr]:
    pieces = []
    start: Size = 0
    for result in op.results:
        extent = op.tensors.size(result.shape[dim])
        pieces.append(x.slice(dim, start, extent))
        start = start + extent
    return pieces


@lowers(aten.split_with_sizes_copy.default)
def split_into_copies(op: Operation, x: Expr, sizes: object, dim: int = 0) -> Any:
    return split(op, x, sizes, dim)


@_lowers_view(aten.unbind.int)
def unbind(op: Operation, x: Expr, dim: int = 0) -> list[Expr]:
    return [x.slice(dim, i, 1).squeeze(dim) for i in range(len(op.results))]


@_lowers_view(aten.diagonal.default, aten.unfold.default)
def restride(op: Operation, _x: Expr, *_how: object) -> Expr:
    """Any view is strides and an offset over memory that is laid out as eager's."""
    base, root = op.memory_under(op.node)
    traced, result = root.meta["val"], op.results[0]
    if root.op == "call_function" and op.tensors.overlaps(traced):
        raise Declined("elements of its base share memory")
    offset = op.tensors.size(result.storage_offset() - traced.storage_offset())
    return base.new(op.graph.as_strided(base.value, op.shape, op.tensors.strides(result), offset))


@_lowers_view(aten.as_strided.default)
def as_strided(
    op: Operation, x: Expr, _shape: object, _strides: object, offset: Size | None = None
) -> Any:
    _, root = op.memory_under(op.node)
    traced, result = root.meta["val"], op.results[0]
    if offset is not None and root.op == "placeholder":
        raise Declined("it counts from the start of an input's storage")
    start = result.storage_offset() - traced.storage_offset()
    numbers = (start, *result.shape, *result.stride(), *traced.shape, *traced.stride())
    if not all(isinstance(number, int) for number in numbers):
        raise Declined("the memory that it reads changes from call to call")
    if start < 0 or start + span(result.shape, result.stride()) > span(
        traced.shape, traced.stride()
    ):
        raise Declined("it reads memory outside its operand")
    return restride(op, x)
