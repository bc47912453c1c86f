"""Gives each attention of an inference graph the cheapest form that computes the same."""

from rabbet.attention.own_kernel import (
    keep_attentions_whole,
    prepare_attention_gradients,
    read_repeated_heads_once,
)
from rabbet.attention.returned_weights import rounded_for_returned_weights
from rabbet.attention.rewrite import tune_attention

__all__ = [
    "keep_attentions_whole",
    "prepare_attention_gradients",
    "read_repeated_heads_once",
    "rounded_for_returned_weights",
    "tune_attention",
]
