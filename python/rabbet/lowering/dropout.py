"""Dropout's mask under `random="fused"`: a hash of each element's index and a key."""

import functools
import operator
from collections.abc import Sequence
from typing import TypeVar

import torch

from rabbet._native import DType
from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation, lowers

_Words = TypeVar("_Words", Expr, torch.Tensor)  # of int32, whose arithmetic wraps

_GOLDEN_RATIO = 0x9E3779B9 - 2**32  # of 2^32; it spreads neighbouring indices over all the bits
_MULTIPLIERS = 0x21F0AAAD, 0x735A2D97  # those of a low-bias integer hash, from hash-prospector


def _folded(x: _Words, count: int) -> _Words:
    high: _Words = (x >> count) & ((1 << (32 - count)) - 1)
    return x ^ high


def is_in_kept_share(x: _Words, probability: float) -> _Words:
    """False with this probability, for words that are evenly spread."""
    kept = round((1 - probability) * 2**32)
    return x <= kept - 1 - 2**31 if kept else x < -(2**31)


def _is_kept(index: _Words, first_key: _Words, second_key: _Words, probability: float) -> _Words:
    """Three multiply-adds and two shifts. The high bits, which decide, depend on all the others."""
    x = index * _GOLDEN_RATIO + first_key
    x = _folded(x, 16) * _MULTIPLIERS[0] + second_key
    return is_in_kept_share(_folded(x, 15) * _MULTIPLIERS[1], probability)


def kept_elements(key: torch.Tensor, shape: Sequence[int], probability: float) -> torch.Tensor:
    """Each element is False with this probability. `key` has two random int32."""
    index = torch.arange(torch.Size(shape).numel(), device=key.device).int()
    return _is_kept(index, key[0], key[1], probability).view(shape)


@lowers(kept_elements)
def lower_kept_elements(op: Operation, key: Expr, _shape: object, probability: float) -> Expr:
    index = op.iota(functools.reduce(operator.mul, op.shape, 1)).reshape(op.shape).cast(DType.i32)
    first, second = (key.slice(0, i, 1).reshape([]) for i in range(2))
    return _is_kept(index, first, second, probability)
