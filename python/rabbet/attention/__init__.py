"""Gives each attention of an inference graph the cheapest form that computes the same."""

from rabbet.attention.rewrite import tune_attention

__all__ = ["tune_attention"]
