"""The `_foreach` operations, each as one ordinary operation for every tensor of its lists.

Nothing marks the results as a list: the planner bundles independent loops whatever made them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from rabbet.lowering.decomposition import lower
from rabbet.lowering.expr import Expr
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten

# An operation for one tensor, with its arguments.
Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
# Takes the arguments of a `_foreach` operation, with one item in the place of each list.
Rule = Callable[..., Call]

_UNARY = (
    *("abs", "acos", "asin", "atan", "ceil", "clone", "cos", "cosh", "erf", "erfc", "exp"),
    *("expm1", "floor", "frac", "lgamma", "log", "log10", "log1p", "log2", "max", "neg"),
    *("reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "tan", "tanh"),
    "trunc",
)


def _as(target: Callable[..., Any]) -> Rule:
    return lambda *args, **kwargs: (target, args, kwargs)


def _with_value(target: Callable[..., Any]) -> Rule:
    return lambda x, a, b, value=1: (target, (x, a, b), {"value": value})


def _norm(x: Node, order: float = 2, dtype: torch.dtype | None = None) -> Call:
    return aten.linalg_vector_norm.default, (x, order), {"dtype": dtype}


def _by_operand(scalar: Callable[..., Any], tensor: Callable[..., Any]) -> dict[str, Rule]:
    """The overloads of an operation whose last operand is a number or a tensor."""
    return {
        **dict.fromkeys(("Scalar", "ScalarList"), _as(scalar)),
        **dict.fromkeys(("List", "Tensor"), _as(tensor)),
    }


# For each operation, by the names of its overloads.
_RULES: dict[str, dict[str, Rule]] = {
    **{name: {"default": _as(getattr(aten, name).default)} for name in _UNARY},
    "add": _by_operand(aten.add.Scalar, aten.add.Tensor),
    "sub": _by_operand(aten.sub.Scalar, aten.sub.Tensor),
    "mul": _by_operand(aten.mul.Scalar, aten.mul.Tensor),
    "div": _by_operand(aten.div.Scalar, aten.div.Tensor),
    "lerp": _by_operand(aten.lerp.Scalar, aten.lerp.Tensor),
    "clamp_min": _by_operand(aten.clamp_min.default, aten.clamp_min.Tensor),
    "maximum": _by_operand(aten.clamp_min.default, aten.clamp_min.Tensor),
    "clamp_max": _by_operand(aten.clamp_max.default, aten.clamp_max.Tensor),
    "minimum": _by_operand(aten.clamp_max.default, aten.clamp_max.Tensor),
    "pow": {
        **_by_operand(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor),
        "ScalarAndTensor": _as(aten.pow.Scalar),
    },
    "addcmul": dict.fromkeys(("Scalar", "ScalarList"), _with_value(aten.addcmul.default)),
    "addcdiv": dict.fromkeys(("Scalar", "ScalarList"), _with_value(aten.addcdiv.default)),
    "copy": {"default": _as(aten.copy.default)},
    "zero": {"default": _as(aten.zeros_like.default)},
    "norm": {"Scalar": _norm},
}


def _lower_one(op: Operation, rule: Rule, position: int, graph: Graph) -> Expr:
    """Builds the operation in `graph`, since a node of the traced one would be a user there."""
    operands: dict[Node, Node] = {}

    def stand_in(operand: Node) -> Node:
        placeholder = graph.placeholder("operand")
        placeholder.meta["val"] = operand.meta["val"]
        operands[placeholder] = operand
        return placeholder

    items = tuple(x[position] if isinstance(x, list | tuple) else x for x in op.node.args)
    args, kwargs = map_arg((items, op.node.kwargs), stand_in)
    node = graph.call_function(*rule(*args, **kwargs))
    node.meta["val"] = op.results[position]
    result: Expr = lower(
        dataclasses.replace(op, node=node, argument=lambda x: op.argument(operands[x]))
    )
    return result


def _lower_each(rule: Rule, op: Operation, *_args: object, **_kwargs: object) -> list[Expr]:
    graph = Graph()
    return [_lower_one(op, rule, position, graph) for position in range(len(op.results))]


for _name, _rules in _RULES.items():
    _packet = getattr(aten, f"_foreach_{_name}", None)  # PyTorch 2.11 has no _foreach_clone
    for _overload in _rules.keys() & set(_packet.overloads() if _packet else ()):
        lowers(getattr(_packet, _overload))(functools.partial(_lower_each, _rules[_overload]))
