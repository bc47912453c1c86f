"""Products of int8 and of fp8 matrices."""

from collections.abc import Sequence

import torch
from torch._higher_order_ops.out_dtype import out_dtype
from torch.nn.functional import ScalingType

from rabbet._native import DType, floor_quotient
from rabbet.dtypes import DTYPES, TORCH_DTYPES, is_float
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Operation, lowers
from rabbet.sizes import Size, examples

aten = torch.ops.aten

_BLOCK = 128  # elements that share a scale, along K and in the widest blocks across it
_FP8 = (DType.f8e4m3, DType.f8e5m2)


@lowers(aten._int_mm.default)
def integer_product(op: Operation, left: Expr, right: Expr) -> Expr:
    if left.dtype == DType.i8:
        return left.new(op.graph.matmul(left.value, right.value, None))
    signed = (left ^ 128).cast(DType.i8)  # 128 less
    return integer_product(op, signed, right) + right.cast(DType.i32).sum([0]) * 128


@lowers(out_dtype)
def product_with_dtype(op: Operation, target: object, dtype: torch.dtype, *args: Expr) -> Expr:
    """Eager promotes the operands together with `dtype`, multiplies, and casts."""
    if target is not aten.mm.default:
        raise Declined(f"it wraps {target}, not a matrix product")
    left, right = args
    if (left.dtype, right.dtype, op.dtype) == (DType.i8, DType.i8, DType.i32):
        return integer_product(op, left, right)
    for operand in args:
        dtype = torch.promote_types(dtype, TORCH_DTYPES[operand.dtype])
    if not is_float(wide := DTYPES[dtype]):
        raise Declined(f"it multiplies matrices of {wide.name}")
    product = op.graph.matmul(left.cast(wide).value, right.cast(wide).value, None)
    return left.new(product).cast(wide).cast(op.dtype)


def _for_each_line(scales: Expr, axis: int, lines: Size) -> Expr:
    """Scales of blocks of rows (axis 0) or of columns (axis 1), repeated for each of those."""
    shape = scales.shape
    if examples([shape[axis]]) == examples([lines]):
        return scales
    repeated = scales.unsqueeze(axis + 1).expand([*shape[: axis + 1], _BLOCK, *shape[axis + 1 :]])
    shape[axis] *= _BLOCK
    return repeated.reshape(shape).slice(axis, 0, lines)


def _scaled_product(
    op: Operation, left: Expr, right: Expr, scales: Sequence[Expr], bias: Expr | None, fast: bool
) -> Expr:
    """`scales` are matrices, with K along the same axis as in their operands."""
    if op.dtype in _FP8:
        raise Declined("how its fp8 result is scaled and saturated depends on the device")
    if left.dtype not in _FP8 or any(x.dtype != DType.f32 for x in scales):
        raise Declined("its scales are not float32, or its operands are not float8")
    has_blocks_of_k = examples(scales[0].shape)[1] > 1
    scales = [
        x if examples(x.shape)[axis] == 1 and not has_blocks_of_k else _for_each_line(x, axis, n)
        for axis, (x, n) in enumerate(zip(scales, op.shape, strict=True))
    ]
    inside = [x.unsqueeze(0).value for x in scales if has_blocks_of_k]
    value = op.graph.contract_fp8(left.unsqueeze(0).value, right.unsqueeze(0).value, fast, inside)
    result = left.new(value).squeeze(0)
    if not has_blocks_of_k:
        result = result * scales[1] * scales[0]
    return result if bias is None else result + bias.reshape([op.shape[1]])


def _as_matrix(scales: Expr) -> Expr:
    return scales if scales.rank == 2 else scales.reshape([1, 1])


@lowers(aten._scaled_mm.default)
def scaled_product(
    op: Operation,
    left: Expr,
    right: Expr,
    scale_a: Expr,
    scale_b: Expr,
    bias: Expr | None = None,
    scale_result: Expr | None = None,  # which only an fp8 result uses
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Expr:
    if scale_a.dtype != DType.f32:
        raise Declined("its scales are not float32")
    scales = [_as_matrix(scale_a), _as_matrix(scale_b)]
    return _scaled_product(op, left, right, scales, bias, use_fast_accum)


def _by_recipe(scales: Sequence[Expr], recipes: Sequence[int], k: Size, is_left: bool) -> Expr:
    """Scales of 1 x 128 have K last, and those of 128 x 128 have it first and padded."""
    recipe, x = ScalingType(recipes[0]), scales[0]
    if recipe in (ScalingType.TensorWise, ScalingType.RowWise):
        return _as_matrix(x) if recipe == ScalingType.TensorWise or is_left else x.reshape([1, -1])
    if recipe not in (ScalingType.BlockWise1x128, ScalingType.BlockWise128x128):
        raise Declined(f"its scales are {recipe.name}")
    is_k_first = recipe == ScalingType.BlockWise128x128
    x = x.slice(0 if is_k_first else 1, 0, floor_quotient(k + _BLOCK - 1, _BLOCK))
    return x.new(x.graph.permute(x.value, [1, 0])) if is_k_first == is_left else x


@lowers(aten._scaled_mm_v2.default)
def scaled_product_by_recipes(
    op: Operation,
    left: Expr,
    right: Expr,
    scale_a: Sequence[Expr],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: Sequence[Expr],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Expr | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Expr:
    if any([*swizzle_a, *swizzle_b]) or len(scale_a) != 1 or len(scale_b) != 1:
        raise Declined("its scales are swizzled, or have two levels")
    if [axis % 2 for axis in contraction_dim] not in ([], [1, 0]):
        raise Declined("it sums over other axes than a matrix product does")
    k = left.shape[1]
    scales = [_by_recipe(scale_a, recipe_a, k, True), _by_recipe(scale_b, recipe_b, k, False)]
    return _scaled_product(op, left, right, scales, bias, use_fast_accum)
