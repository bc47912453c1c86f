"""Operations that put tensors together from pieces."""

import math
from collections.abc import Sequence

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Operation, fixed, lowers
from rabbet.lowering.views import from_start, slice_start
from rabbet.sizes import Size

aten = torch.ops.aten


@lowers(aten.cat.default)
def cat(op: Operation, pieces: Sequence[Expr], dim: int = 0) -> Expr:
    # A tensor of shape [0] goes with tensors of any shape.
    pieces = [op.typed(piece) for piece in pieces if piece.shape != [0]]
    return op.concat(pieces, dim) if pieces else op.typed(0).expand(op.shape)


@lowers(aten.stack.default)
def stack(op: Operation, pieces: Sequence[Expr], dim: int = 0) -> Expr:
    return op.concat([op.typed(piece).unsqueeze(dim) for piece in pieces], dim)


@lowers(aten.constant_pad_nd.default)
def constant_pad(op: Operation, x: Expr, amounts: Sequence[Size], value: float = 0) -> Expr:
    op.check_fits(fixed(value))
    if op.results[0].is_floating_point():
        with unset_fake_temporarily():
            value = torch.tensor(value, dtype=op.results[0].dtype, device="cpu").item()
    for i in range(len(amounts) // 2):
        x = x.new(op.graph.pad(x.value, -1 - i, amounts[2 * i], amounts[2 * i + 1], value))
    return x


@lowers(aten.repeat.default)
def repeat(op: Operation, x: Expr, counts: Sequence[Size]) -> Expr:
    extents = [1] * (len(counts) - x.rank) + x.shape
    single = [size for extent in extents for size in (1, extent)]
    repeated = [size for pair in zip(counts, extents, strict=True) for size in pair]
    return x.reshape(single).expand(repeated).reshape(op.shape)


@lowers(aten.resize.default, aten.resize_as.default)
def resize(op: Operation, x: Expr, _shape: object, **_memory_format: object) -> Expr:
    old, new = math.prod(x.shape), math.prod(op.shape)
    if not (isinstance(old, int) and isinstance(new, int)) or new > old:
        raise Declined("it may grow into whatever follows its operand in memory")
    if not all(t.is_contiguous() for t in (op.node.all_input_nodes[0].meta["val"], *op.results)):
        raise Declined("it depends on how its operands lie in memory")
    return x.reshape([old]).slice(0, 0, new).reshape(op.shape)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    op: Operation,
    base: Expr,
    source: Expr,
    dim: int = 0,
    start: Size | None = None,
    _end: Size | None = None,
    step: Size = 1,
) -> Expr:
    first = slice_start(start, base.shape[dim])
    return base.new(op.graph.slice_scatter(base.value, op.rounded(source).value, dim, first, step))


@lowers(aten.select_scatter.default)
def select_scatter(op: Operation, base: Expr, source: Expr, dim: int, index: Size) -> Expr:
    return slice_scatter(op, base, source.unsqueeze(dim), dim, from_start(index, base.shape[dim]))


@lowers(aten.slice_backward.default)
def slice_backward(
    op: Operation, gradient: Expr, _shape: object, dim: int, start: Size, end: Size, step: Size
) -> Expr:
    return slice_scatter(op, op.typed(0).expand(op.shape), gradient, dim, start, end, step)


@lowers(aten.select_backward.default)
def select_backward(op: Operation, gradient: Expr, _shape: object, dim: int, index: Size) -> Expr:
    return select_scatter(op, op.typed(0).expand(op.shape), gradient, dim, index)


def _above_diagonal(op: Operation, x: Expr) -> Expr:
    """How far each element lies to the right of the main diagonal."""
    rows, columns = x.shape[-2:]
    return op.iota(columns) - op.iota(rows).unsqueeze(-1)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(
    op: Operation, base: Expr, source: Expr, offset: int = 0, row_dim: int = 0, column_dim: int = 1
) -> Expr:
    if 0 in source.shape:
        return base
    last = [base.axis(row_dim), base.axis(column_dim)]
    order = [axis for axis in range(base.rank) if axis not in last] + last
    matrices = base.new(op.graph.permute(base.value, order))
    # On and above the main diagonal, row i holds element i of the source. Below it, column i does.
    along, across = (-2, -1) if fixed(offset) >= 0 else (-1, -2)
    missing = matrices.shape[along] - source.shape[-1]
    padded = base.new(op.graph.pad(op.rounded(source).value, -1, 0, missing, 0))
    result = padded.unsqueeze(across).where(_above_diagonal(op, matrices).eq(offset), matrices)
    return base.new(op.graph.permute(result.value, [order.index(i) for i in range(base.rank)]))


@lowers(aten.tril.default)
def tril(op: Operation, x: Expr, diagonal: Size = 0) -> Expr:
    return x.where(_above_diagonal(op, x) <= diagonal, 0)


@lowers(aten.triu.default)
def triu(op: Operation, x: Expr, diagonal: Size = 0) -> Expr:
    return x.where(_above_diagonal(op, x) >= diagonal, 0)
