"""Sorts a vector of integers that is too long for one kernel, such as tokens by their expert.

Short runs are sorted first. Each round then merges several runs into one: an element's place there
is the number of elements that precede it, which a bisection of each run counts.
"""

import torch

from rabbet._native import DType, floor_quotient
from rabbet.dtypes import TORCH_DTYPES
from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation
from rabbet.sizes import Size, example

_FIRST_RUN = 1024
_MOST_RUNS_IN_A_ROUND = 32
_RUNS_IN_AN_EARLY_ROUND = 16


def _round_up(length: Size, multiple: int) -> Size:
    return floor_quotient(length + (multiple - 1), multiple) * multiple


def permuted(op: Operation, values: Expr, places: Expr) -> Expr:
    """Moves each value along the last axis to its place. Each place occurs once."""
    follows = [*range(values.rank - 1), -1]
    base = values.like(0).expand(values.shape)
    return values.new(op.graph.scatter(base.value, values.value, follows, [places.value], False))


def _merged_places(op: Operation, runs: Expr, length: int) -> Expr:
    """For [merges, runs, length] keys, the place of each among those of its merge."""
    merges, count, _ = runs.shape
    keys = runs.reshape([merges, 1, count * length])
    position, run = op.iota(count * length).along(2, 3), op.iota(count).along(1, 3)
    own_run = position / length
    is_earlier = run < own_run
    preceding = op.typed(0, DType.i64).expand([merges, count, count * length])
    for step in (*(length >> shift for shift in range(1, length.bit_length())), 1):
        last = (preceding + (step - 1)).value
        other = runs.new(op.graph.gather(runs.value, [0, 1, -1], [last]))
        precedes = (other <= keys).where(is_earlier, other < keys)
        preceding = preceding + precedes.to(DType.i64) * step
    preceding = preceding.unless(run.eq(own_run), position & (length - 1))
    return preceding.sum([1], keep=False)


def long_order(op: Operation, keys: Expr, descending: bool) -> Expr:
    """The indices that sort the vector, stably."""
    length = keys.shape[0]
    run_lengths = [_FIRST_RUN]
    while example(length) > run_lengths[-1] * _MOST_RUNS_IN_A_ROUND:
        run_lengths.append(run_lengths[-1] * _RUNS_IN_AN_EARLY_ROUND)
    padded = _round_up(length, run_lengths[-1])
    largest = torch.iinfo(TORCH_DTYPES[keys.dtype]).max
    keys = ~keys if descending else keys
    keys = keys.new(op.graph.pad(keys.value, 0, 0, padded - length, largest))

    runs = keys.reshape([floor_quotient(padded, _FIRST_RUN), _FIRST_RUN])
    order = runs.new(op.graph.argsort(runs.value, 1, False))
    order = (order + op.iota(runs.shape[0]).unsqueeze(1) * _FIRST_RUN).reshape([padded])
    for run, merged in zip(run_lengths, [*run_lengths[1:], padded], strict=True):
        merges = 1 if merged is padded else floor_quotient(padded, merged)
        in_order = op.graph.store(op.graph.take(keys.value, 0, order.value), [])
        # A view of the memory, since a gather would look through the store.
        shape = [merges, floor_quotient(merged, run), run]
        runs = keys.new(op.graph.as_strided(in_order, shape, [merged, run, 1], 0))
        places = _merged_places(op, runs, run)
        order = permuted(op, order.reshape(places.shape), places).reshape([padded])
    return order.slice(0, 0, length)
