"""Finds the values to round so that the weights that a 16-bit attention returns are eager's.

A softmax turns the rounding error of a large score into a different weight. Where nobody sees the
weights, fp32 scores only make the result more exact. Weights that are returned get compared with
eager's, and their attention is not one kernel in any case.
"""

from collections.abc import Callable, Iterable

import torch
from torch.fx import Graph, Node

from rabbet.lowering import has_pointwise_tag, is_view
from rabbet.lowering.products import PRODUCTS

aten = torch.ops.aten

_SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default)
_KEEP_VALUES = (
    aten._to_copy.default,
    aten._unsafe_view.default,
    aten.cat.default,
    aten.clone.default,
    aten.masked_fill.Scalar,
    aten.masked_fill.Tensor,
)


def _reach(start: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found, pending = set(), list(start)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += neighbours(node)
    return found


def _users_before_products(node: Node) -> Iterable[Node]:
    is_size = isinstance(node.meta.get("val"), torch.SymInt)
    return () if is_size or node.target in PRODUCTS else node.users


def _operands_after_products(node: Node) -> Iterable[Node]:
    is_followed = has_pointwise_tag(node) or is_view(node) or node.target in _KEEP_VALUES
    return node.all_input_nodes if is_followed else ()


def _is_returned_weights(softmax: Node) -> bool:
    later = _reach([softmax], _users_before_products)
    is_multiplied = any(node.target in PRODUCTS for node in later)
    return is_multiplied and any(node.op == "output" for node in later)


def _rounds_to_16_bits(node: Node) -> bool:
    is_arithmetic = has_pointwise_tag(node) and node.target not in _KEEP_VALUES
    dtype = getattr(node.meta.get("val"), "dtype", None)
    return (is_arithmetic or node.target in PRODUCTS) and dtype in (torch.bfloat16, torch.float16)


def rounded_for_returned_weights(graph: Graph) -> set[Node]:
    """The 16-bit results from the projections of queries and keys up to the softmax."""
    rounded: set[Node] = set()
    for softmax in graph.nodes:
        if softmax.target in _SOFTMAXES and _is_returned_weights(softmax):
            scores = _reach(softmax.all_input_nodes, _operands_after_products)
            operands = [
                x for node in scores if node.target in PRODUCTS for x in node.all_input_nodes
            ]
            if operands:
                rounded |= scores | _reach(operands, _operands_after_products)
    return set(filter(_rounds_to_16_bits, rounded))
