"""Sorting, and picking by rank. Of equal elements, the one with the lowest index comes first."""

import functools
import math

import torch
from torch.fx import Node

from rabbet._native import DType, MapOp, ReduceKind
from rabbet.dtypes import TORCH_DTYPES, is_float
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.long_sorts import long_order, permuted
from rabbet.lowering.operation import Operation, is_pointwise_or_cast, lowers
from rabbet.lowering.products import PRODUCTS
from rabbet.lowering.views import is_view
from rabbet.permutations import sorted_vector
from rabbet.sizes import Size, example

aten = torch.ops.aten

_LONGEST_SORT = 4096  # as the builder's argsort takes them; half as many of 64 bits
_LONGEST_SORT_FOR_TOP = 1024  # on a GPU, eager's selection beats sorting a longer row
_LONGEST_MERGED_SORT = 2**16  # beyond it, a GPU is faster with eager's radix sort
_LONGEST_SORT_FOR_INVERSE = 256  # of a permutation; a scatter takes a kernel more
_MOST_ROUNDS = 4
_LONGEST_ROW_FOR_ROUNDS = 2**15
_LONGEST_ROW_IN_EPILOGUE = 3072  # that Hopper's GEMM can take through rounds
_FEWEST_SCORES_FOR_BLOCKS = 2**25  # fewer are stored and loaded in the time of the blocks' launches
_TOP_BLOCKS = (8, 16, 32)
_MOST_CANDIDATES = 2048
_SHARE_FOR_HEAP = 64  # on the CPU, eager takes up to one element in this many with a heap


def _as_stored(x: Expr) -> Expr:
    """Eager orders narrow floats that have been rounded."""
    return x.cast(x.dtype).with_an_axis()


def _is_worth_merging(op: Operation, x: Expr) -> bool:
    """Beside grouped products, a host call would cost more than the merges do."""
    if x.rank != 1 or is_float(x.dtype) or x.dtype == DType.boolean:
        return False
    length = x.shape[0]
    if op.for_gpu and isinstance(length, int) and length <= _LONGEST_MERGED_SORT:
        return True
    return bool(op.node.graph.find_nodes(op="call_function", target=aten._grouped_mm.default))


def _order(op: Operation, x: Expr, axis: int, descending: bool = False) -> Expr:
    if op.for_sycl:
        raise Declined("the SYCL target has no kernel for sorting")
    length = x.shape[axis]
    longest = _LONGEST_SORT // 2 if x.dtype in (DType.i64, DType.f64) else _LONGEST_SORT
    if not (isinstance(length, int) and length <= longest) and _is_worth_merging(op, x):
        return long_order(op, x, descending)
    if not isinstance(length, int):
        raise Declined("the length of its rows changes, and only short rows are sorted")
    if length > longest:
        raise Declined(f"a kernel sorts rows of at most {longest} elements")
    return x.new(op.graph.argsort(x.value, axis, descending))


def _with_values(op: Operation, x: Expr, axis: int, indices: Expr) -> list[Expr]:
    values = x.new(op.graph.take_along(x.value, axis, indices.value))
    return [values.reshape(op.shape), indices.reshape(op.shape)]


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    op: Operation, x: Expr, dim: int = -1, descending: bool = False, **_stable: bool
) -> list[Expr]:
    x, axis = _as_stored(x), x.axis(dim)
    length = x.shape[axis]
    is_short = isinstance(length, int) and length <= _LONGEST_SORT_FOR_INVERSE
    if not descending and not is_short and sorted_vector(op.node.args[0]) is not None:
        return [op.iota(length), permuted(op, op.iota(length), x)]
    return _with_values(op, x, axis, _order(op, x, axis, descending))


def _worst(x: Expr, largest: bool) -> float:
    if is_float(x.dtype):
        return -math.inf if largest else math.inf
    limits = torch.iinfo(TORCH_DTYPES[x.dtype])
    return limits.min if largest else limits.max


def _top_by_rounds(op: Operation, x: Expr, k: int, axis: int, largest: bool) -> list[Expr]:
    """Each round takes the best element, and leaves the worst possible value in its place."""
    best, best_index = (
        (ReduceKind.max, ReduceKind.argmax) if largest else (ReduceKind.min, ReduceKind.argmin)
    )
    worst = _worst(x, largest)
    keys, length = x.widen(), x.shape[axis]
    position = op.iota(length).along(axis, x.rank)
    # An element that has been taken ties with those that had the worst value from the start. When
    # only those are left, the lowest `turn` wins. Among the smallest, NaNs have the last turns.
    is_short = isinstance(length, int) and length < 2**30
    turn = position.to(DType.i32 if is_short else DType.i64).expand(x.shape)
    defers_nan = is_float(x.dtype) and not largest
    if defers_nan:
        is_nan = keys.ne(keys)
        keys, turn = keys.unless(is_nan, worst), turn.unless(is_nan, turn + length)
    values: list[Expr] = []
    indices: list[Expr] = []
    for _ in range(k):
        value, index = keys.reduce(best, [axis]), keys.reduce(best_index, [axis])
        if indices or defers_nan:
            is_worst, first = value.eq(worst), turn.reduce(ReduceKind.min, [axis])
            if defers_nan:
                value = value.unless(is_worst & (first >= length), math.nan)
                first = first.unless(first >= length, first - length)
            index = index.unless(is_worst, first)
        is_taken = position.eq(index)
        keys, turn = keys.unless(is_taken, worst), turn.unless(is_taken, 2 * length)
        values.append(value)
        indices.append(index)
    return [op.concat(values, axis).reshape(op.shape), op.concat(indices, axis).reshape(op.shape)]


def _block_for_top(length: Size, k: Size) -> int:
    """The length of blocks that leave a much shorter row to sort, or 0 if none does."""
    if not (isinstance(length, int) and isinstance(k, int) and k >= 1):
        return 0
    fitting = [block for block in _TOP_BLOCKS if k * block <= min(_MOST_CANDIDATES, length // 2)]
    return max(fitting, default=0) if length > _LONGEST_SORT_FOR_TOP else 0


def _integers_in_order(x: Expr) -> Expr:
    """Integers that compare as a sort compares these floats: NaN comes after infinity."""
    x = x.widen()
    bits = (x + 0.0).map(MapOp.bit_cast)  # the sum is never -0.0
    limits = torch.iinfo(TORCH_DTYPES[bits.dtype])
    # With a second comparison in the place of the shift, the largest tiles would spill.
    flipped = (bits >> (limits.bits - 1)) & limits.max
    return (bits ^ flipped).unless(x.ne(x), limits.max)


def _best_of_blocks(op: Operation, x: Expr, block: int, largest: bool) -> Expr:
    if is_float(x.dtype) and not largest:
        x = _integers_in_order(x)  # a minimum of floats would prefer NaN
    *rows, length = x.shape
    if padding := -example(length) % block:
        x = x.new(op.graph.pad(x.value, x.rank - 1, 0, padding, _worst(x, largest)))
    blocks = x.reshape([*rows, (example(length) + padding) // block, block])
    return blocks.reduce(ReduceKind.max if largest else ReduceKind.min, [x.rank], keep=False)


def _top_by_sorting(op: Operation, x: Expr, k: Size, axis: int, largest: bool) -> list[Expr]:
    # As a gather, unlike a slice, the indices are computed in the kernel that reads the values.
    first = op.graph.take(_order(op, x, axis, largest).value, axis, op.iota(k).value)
    return [x.new(op.graph.take_along(x.value, axis, first)), x.new(first)]


def _top_by_blocks(op: Operation, x: Expr, k: int, largest: bool) -> list[Expr]:
    """Along the last axis. The best k elements lie in the k blocks with the best elements."""
    axis, length = x.rank - 1, x.shape[-1]
    if not (block := _block_for_top(length, k)):
        return _top_by_sorting(op, x, k, axis, largest)
    _, blocks = _top_by_blocks(op, _best_of_blocks(op, x, block, largest), k, largest)
    # In the order of the row, ties go to the lowest index, and what lies past its end comes last.
    in_order = _order(op, blocks.to(DType.i32), axis)
    blocks = x.new(op.graph.take_along(blocks.value, axis, in_order.value))
    places = (blocks.unsqueeze(-1) * block + op.iota(block)).reshape([*x.shape[:-1], k * block])
    candidates = x.new(op.graph.take_along(x.value, axis, places.at_most(length - 1).value))
    if example(length) % block:
        last = math.nan if is_float(x.dtype) and not largest else _worst(x, largest)
        candidates = candidates.where(places < length, last)
    values, chosen = _top_by_sorting(op, candidates, k, axis, largest)
    return [values, x.new(op.graph.take_along(places.value, axis, chosen.value))]


def _follows_product(node: Node) -> bool:
    """Whether only views and pointwise work lie between a product and the node."""
    waiting, seen = [node], {node}
    while waiting:
        node = waiting.pop()
        if node.target in PRODUCTS:
            return True
        if is_view(node) or is_pointwise_or_cast(node):
            waiting += set(node.all_input_nodes) - seen
            seen.update(node.all_input_nodes)
    return False


def _prefers_rounds(op: Operation, x: Expr, axis: int) -> bool:
    """Rounds take one kernel and blocks several, but only blocks keep scores out of memory."""
    length = example(x.shape[axis])
    stores_many_scores = (
        length > _LONGEST_ROW_IN_EPILOGUE
        and math.prod(map(example, x.shape)) >= _FEWEST_SCORES_FOR_BLOCKS
        and _follows_product(op.node.all_input_nodes[0])
    )
    return length <= _LONGEST_ROW_FOR_ROUNDS and not stores_many_scores


@lowers(aten.topk.default)
def topk(
    op: Operation, x: Expr, k: Size, dim: int = -1, largest: bool = True, _sorted: bool = True
) -> list[Expr]:
    if x.dtype == DType.boolean:
        raise Declined("eager takes only numbers")
    x, axis = _as_stored(x), x.axis(dim)
    length = x.shape[axis]
    if not op.for_gpu and k != 1 and example(k) * _SHARE_FOR_HEAP <= example(length):
        raise Declined("eager's heap is faster at taking a few of many elements")
    suits_rounds = isinstance(k, int) and 1 <= k <= _MOST_ROUNDS
    has_blocks = op.for_gpu and not op.for_sycl and k != 1 and _block_for_top(length, k)
    if has_blocks and not (suits_rounds and _prefers_rounds(op, x, axis)):
        along_rows = x.new(op.graph.transpose(x.value, axis, -1))
        results = _top_by_blocks(op, along_rows, example(k), largest)
        return [x.new(op.graph.transpose(result.value, axis, -1)) for result in results]
    if isinstance(k, int) and suits_rounds:
        return _top_by_rounds(op, x, k, axis, largest)
    if op.for_gpu and isinstance(length, int) and length > _LONGEST_SORT_FOR_TOP:
        raise Declined(f"it takes too many of more than {_LONGEST_SORT_FOR_TOP} elements")
    return [result.reshape(op.shape) for result in _top_by_sorting(op, x, k, axis, largest)]


@lowers(aten.kthvalue.default)
def kthvalue(op: Operation, x: Expr, k: Size, dim: int = -1, _keep: bool = False) -> list[Expr]:
    x, axis = _as_stored(x), x.axis(dim)
    return _with_values(op, x, axis, _order(op, x, axis).slice(axis, k - 1, 1))


def _median(skips_nan: bool, op: Operation, x: Expr, dim: int, _keep: bool = False) -> list[Expr]:
    """The lower of the two middle elements. Unless NaNs are skipped, the first one wins."""
    if x.dtype == DType.boolean or 0 in x.shape:
        raise Declined("eager takes only numbers, and at least one")
    x, axis = _as_stored(x), x.axis(dim)
    order = _order(op, x, axis)
    length = x.shape[axis]
    numbers = x.eq(x).to(DType.i32).sum([axis]).to(DType.i64)
    middle = (numbers.like(length) - 1) / 2
    if skips_nan:
        rank = ((numbers - 1) / 2).unless(numbers.eq(0), middle)
    else:
        rank = numbers.unless(numbers.eq(length), middle)
    return _with_values(op, x, axis, x.new(op.graph.take_along(order.value, axis, rank.value)))


def _median_of_all(skips_nan: bool, op: Operation, x: Expr) -> Expr:
    return _median(skips_nan, op, x.reshape([math.prod(x.shape)]), 0)[0]


for _packet, _skips_nan in ((aten.median, False), (aten.nanmedian, True)):
    lowers(_packet.dim)(functools.partial(_median, _skips_nan))
    lowers(_packet.default)(functools.partial(_median_of_all, _skips_nan))
