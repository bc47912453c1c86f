"""Dropout of attention's weights under `random="fused"`.

Each query and each key of each head draws a 32-bit *word*. A weight is kept if the product of its
two words, which wraps, is under a threshold. That takes three instructions in any layout of a tile.
"""

from collections.abc import Sequence
from typing import TypeVar

import torch

from rabbet.lowering.dropout import is_in_kept_share
from rabbet.lowering.expr import Expr

_Values = TypeVar("_Values", Expr, torch.Tensor)


def draw_words(query: torch.Tensor, key: torch.Tensor) -> list[torch.Tensor]:
    """[batch, heads, length] for the queries, and for the keys as each query's head sees them."""
    return [
        torch.randint(
            -(2**31), 2**31 - 1, (*query.shape[:2], length), dtype=torch.int32, device=query.device
        )
        for length in (query.size(2), key.size(2))
    ]


def kept_weights(words: Sequence[_Values], probability: float) -> _Values:
    of_queries, of_keys = words
    return is_in_kept_share(of_queries.unsqueeze(3) * of_keys.unsqueeze(2), probability)
