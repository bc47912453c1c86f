"""Keeps the work that a graph does while a collective is in flight.

Eager waits for a collective where its result is first read, but tracing puts the wait right after
the launch. And a product whose epilogue took in a reader of that result would run after the wait.
"""

import operator
from collections.abc import Container

import torch
from torch.fx import Graph, Node

from rabbet.host_call import finishes_later, is_heavy, is_wait
from rabbet.lowering import is_view, may_lower, root_of


def has_collectives(graph: Graph) -> bool:
    return any(is_wait(node.target) for node in graph.nodes)


def finish_before_wait(*_values: torch.Tensor) -> None:
    """Does nothing, but a plan keeps its calls in order, and computes their operands first."""


def _sink_waits(graph: Graph) -> None:
    """Moves each wait, with the views of its result, down to the first node that reads elements."""
    waits_of: dict[Node, list[Node]] = {}  # for a wait or a view of it, all those that have to move
    for node in list(graph.nodes):
        operands = node.all_input_nodes
        if is_view(node) and operands[0] in waits_of:
            waits_of[node] = waits_of[operands[0]]
            waits_of[node].append(node)
            continue
        for operand in operands:
            for moved in waits_of.get(operand, []):
                node.prepend(moved)
                del waits_of[moved]
        if is_wait(node.target):
            waits_of[node] = [node]


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _continues(node: Node, work: Container[Node]) -> bool:
    """Whether it reads a result of `work`, and may be fused with it."""
    is_fusible = may_lower(node.target) or node.target is operator.getitem
    return is_fusible and any(operand in work for operand in node.all_input_nodes)


def _pin_before_waits(graph: Graph) -> None:
    """Has each wait follow the heavy work since a launch, and what is made of that before it."""
    in_flight = 0
    overlapped: dict[Node, None] = {}
    for node in list(graph.nodes):
        if finishes_later(node.target):
            in_flight += 1
        elif is_wait(node.target):
            in_flight = max(in_flight - 1, 0)
            needed = (x for x in overlapped if any(user > node for user in x.users))
            if roots := [x for x in dict.fromkeys(map(root_of, needed)) if _is_tensor(x)]:
                with graph.inserting_before(node):
                    pin = graph.call_function(finish_before_wait, tuple(roots))
                pin.meta["host_reason"] = "these are computed while a collective is in flight"
            overlapped.clear()
        elif (in_flight and is_heavy(node)) or _continues(node, overlapped):
            overlapped[node] = None


def overlap_collectives(graph: Graph) -> None:
    _sink_waits(graph)
    _pin_before_waits(graph)
