"""A choice that depends on whether a backward call was given a gradient; see unused_results.py."""

import torch

from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation, lowers


def if_given(gradient: torch.Tensor, then: torch.Tensor, otherwise: torch.Tensor) -> torch.Tensor:
    """A graph in which this is still left has been given the gradient."""
    return then


@lowers(if_given)
def lower_if_given(op: Operation, gradient: Expr, then: Expr, otherwise: Expr) -> Expr:
    return then
