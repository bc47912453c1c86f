"""Matrix products."""

import torch

from rabbet._native import DType, Segmented
from rabbet.dtypes import compute_type
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, fixed, lowers

aten = torch.ops.aten

PLAIN_PRODUCTS = (aten.mm.default, aten.addmm.default)
BATCHED_PRODUCTS = (aten.bmm.default, aten.baddbmm.default)
PRODUCTS = PLAIN_PRODUCTS + BATCHED_PRODUCTS


def _sum_of_two_terms(left: Expr, right: Expr) -> Expr:
    """A product with K = 2 as pointwise work, which on a CPU costs less than setting up tiles."""
    first, second = (
        left.slice(left.axis(-1), k, 1).widen() * right.slice(right.axis(-2), k, 1).widen()
        for k in range(2)
    )
    return first + second


def _multiply(op: Operation, left: Expr, right: Expr, result: DType) -> Expr:
    if left.dtype not in (DType.f16, DType.bf16, DType.f32, DType.f64):
        raise Declined(f"it multiplies matrices of {left.dtype.name}")
    k = left.shape[-1]
    if not op.for_gpu and right.rank > 1 and isinstance(k, int) and k == 2:
        return _sum_of_two_terms(left, right).to(result)
    return left.new(left.graph.matmul(left.value, right.value, result))


@lowers(aten.mm.default, aten.mm.dtype, aten.bmm.default, aten.bmm.dtype)
@lowers(aten.mv.default, aten.dot.default)
def product(op: Operation, left: Expr, right: Expr, _dtype: object = None) -> Expr:
    return _multiply(op, left, right, op.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def add_product(
    op: Operation, addend: Expr, left: Expr, right: Expr, beta: Operand = 1, alpha: Operand = 1
) -> Expr:
    if fixed(alpha) == 0:
        raise Declined("alpha is 0, and whether NaN then comes through depends on the device")
    plain = alpha == 1 and (fixed(beta) == 0 or (beta == 1 and addend.rank == 1))
    # A bias stays in the form that libraries add themselves. Eager adds before it rounds.
    result = _multiply(op, left, right, op.dtype if plain else compute_type(op.dtype)).scaled(alpha)
    # With a beta of 0, not even the addend's NaNs come through.
    return result if beta == 0 else result + result.like(addend).scaled(beta)


@lowers(aten._grouped_mm.default)
def grouped_product(
    op: Operation,
    left: Expr,
    right: Expr,
    offs: Expr | None = None,
    bias: Expr | None = None,
    out_dtype: object = None,
) -> Expr:
    """The groups cut the one axis that only matrices have: the rows, the columns, or else K."""
    if reason := op.node.meta.get("host_reason"):
        raise Declined(reason)
    if bias is not None or left.dtype != right.dtype or left.dtype != op.dtype:
        raise Declined("eager takes no bias, and only one dtype")
    if offs is None:
        return _multiply(op, left, right, op.dtype)
    if offs.shape == [0] or left.dtype not in (DType.f16, DType.bf16, DType.f32):
        raise Declined(f"it has no groups, or multiplies matrices of {left.dtype.name}")
    graph, a, b, ends = op.graph, left.value, right.value, offs.value
    if left.rank == 3:
        a, b = graph.permute(b, [1, 0]), graph.permute(a, [0, 2, 1])
        return left.new(
            graph.permute(graph.segmented_matmul(Segmented.rows, a, b, ends, None), [1, 0])
        )
    along = Segmented.rows if right.rank == 3 else Segmented.k
    return left.new(graph.segmented_matmul(along, a, b, ends, None))


def in_epilogue_of(x: torch.Tensor, _product: torch.Tensor) -> torch.Tensor:
    """`x`, but what is made of it may join the kernel of the product, which is as large."""
    return x


@lowers(in_epilogue_of)
def lower_in_epilogue_of(_op: Operation, x: Expr, product: Expr) -> Expr:
    """Only a product's readers join its kernel. The kernel's compiler drops this choice."""
    return x.where(product.reshape(x.shape) < 0, x)
