"""PyTorch's products with int8 and int4 weights, as a dequantization and a plain product."""

from collections.abc import Sequence

import torch

from rabbet._native import DType
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.operation import Operation, fixed, lowers
from rabbet.sizes import Size, examples

aten = torch.ops.aten

# The columns in a block of `_convert_weight_to_int4pack_for_cpu`, by ATen's instruction set.
_CPU_BLOCKS = {"AVX2": 32, "AVX512": 64}


def _permuted(x: Expr, axes: Sequence[int]) -> Expr:
    return x.new(x.graph.permute(x.value, axes))


def _multiply(x: Expr, weight: Expr) -> Expr:
    return x.new(x.graph.matmul(x.value, weight.to(x.dtype).value, DType.f32))


@lowers(aten._weight_int8pack_mm.default)
def int8_weight_product(_op: Operation, x: Expr, weight: Expr, scales: Expr) -> Expr:
    return _multiply(x, _permuted(weight.to(x.dtype), [1, 0])) * scales


def _nibbles(words: Expr, shifts: Expr, spread: Sequence[Size], shape: Sequence[Size]) -> Expr:
    """Both are broadcast to `spread`, which has the elements of `shape` in their order."""
    words, shifts = (x.expand(spread).reshape(shape) for x in (words, shifts))
    return (words >> shifts) & 15


def _dequantized(values: Expr, group: int, scales_and_zeros: Expr, k_axis: int) -> Expr:
    """In f32. `scales_and_zeros` is [K / group, N, 2]."""
    groups, columns, _ = scales_and_zeros.shape
    if examples([groups * group, columns]) != examples(
        [values.shape[k_axis], values.shape[1 - k_axis]]
    ):
        raise Declined("its scales do not cover the weight in whole groups")

    def for_each_element(which: int) -> Expr:
        x = scales_and_zeros.slice(2, which, 1).expand([groups, columns, group])
        return _permuted(x, [1, 0, 2] if k_axis == 1 else [0, 2, 1]).reshape(values.shape)

    return (values.to(DType.f32) - 8) * for_each_element(0) + for_each_element(1)


@lowers(aten._weight_int4pack_mm.default)
def tiled_int4_product(
    op: Operation, x: Expr, tiles: Expr, group: int, scales_and_zeros: Expr
) -> Expr:
    """A tile has 8 columns. Its word [4 * column + p, j] holds the elements of K at
    32 * j + 8 * i + 2 * p + e, each from bit 4 * i + 16 * e on.
    """
    if op.for_sycl or tiles.rank != 4:
        raise Declined("its weight is not in the tiles of NVIDIA's GPUs")
    column_tiles, k_tiles, _, words = tiles.shape
    by_column = _permuted(tiles.reshape([column_tiles, k_tiles, 8, 4, words]), [0, 2, 1, 4, 3])
    shifts = op.iota(4).reshape([4, 1, 1]) * 4 + op.iota(2) * 16
    values = _nibbles(
        by_column.unsqueeze(4).unsqueeze(6),
        shifts.cast(DType.i32),
        [column_tiles, 8, k_tiles, words, 4, 4, 2],
        [column_tiles * 8, k_tiles * words * 32],
    )
    weight = _dequantized(values, int(fixed(group)), scales_and_zeros, k_axis=1).cast(x.dtype)
    return _multiply(x, _permuted(weight, [1, 0]))


@lowers(aten._weight_int4pack_mm_for_cpu.default)
def blocked_int4_product(
    op: Operation, x: Expr, packed: Expr, group: int, scales_and_zeros: Expr
) -> Expr:
    """The bytes are blocks of columns, each with one line for every k. A byte holds two columns
    half a block apart, or in a short last block two neighbours. Eager multiplies in f32.
    """
    block = _CPU_BLOCKS.get(torch.backends.cpu.get_cpu_capability())
    columns, k = packed.shape[0], x.shape[1]
    if block is None or not isinstance(columns, int):
        raise Declined(
            "its packing is known only for AVX2 and AVX-512, and a fixed number of columns"
        )
    blocks, rest = divmod(columns, block)
    flat = packed.reshape([columns // 2 * k])
    shifts = (op.iota(2) * 4).cast(DType.u8)
    pieces = []
    if blocks:
        lines = flat.slice(0, 0, blocks * k * (block // 2)).reshape([blocks, k, 1, block // 2])
        spread = [k, blocks, 2, block // 2]
        words = _permuted(lines, [1, 0, 2, 3])
        pieces.append(_nibbles(words, shifts.unsqueeze(1), spread, [k, blocks * block]))
    if rest:
        lines = flat.slice(0, blocks * k * (block // 2), k * (rest // 2)).reshape([k, rest // 2, 1])
        pieces.append(_nibbles(lines, shifts, [k, rest // 2, 2], [k, rest]))
    weight = _dequantized(op.concat(pieces, 1), int(fixed(group)), scales_and_zeros, k_axis=0)
    return _multiply(x.widen(), weight)
