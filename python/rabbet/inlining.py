"""Puts the body of a nested region in the place of each call to it.

A region is then partitioned, fused and tuned with the code around it. Equal layers are still
planned and compiled once, because their regions are equal.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from rabbet.host_call import name_of


def graphs_in(module: GraphModule) -> list[GraphModule]:
    """The module itself, and the bodies and regions nested in it."""
    return [part for part in module.modules() if isinstance(part, GraphModule)]


def module_of(argument: object) -> GraphModule | None:
    """The graph that this argument of a higher-order operation names, if it names one."""
    if not isinstance(argument, Node) or argument.op != "get_attr":
        return None
    value = operator.attrgetter(str(argument.target))(argument.graph.owning_module)
    return value if isinstance(value, GraphModule) else None


def _operands(node: Node) -> Sequence[Any] | None:
    """What the node calls its body with, if it does nothing but call it once."""
    if not isinstance(node.target, torch._ops.HigherOrderOperator):
        return None
    args: Any = node.args
    match name_of(node.target):
        case "invoke_subgraph":
            return list(args[2:])
        case "invoke_quant" | "foreach_map":
            return list(args[1:])
        case "hints_wrapper" if not args[2]:
            return list(args[1])
    return None


def inline(module: GraphModule, call: Node, body: GraphModule, operands: Sequence[Any]) -> None:
    graph = module.graph
    copies = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
    with graph.inserting_before(call):
        for node in body.graph.nodes:
            if node.op in ("placeholder", "output"):
                continue
            copies[node] = copy = graph.node_copy(node, copies.__getitem__)
            # Sizes that depend on data differ from one call of the body to the next.
            copy.meta.pop("unbacked_bindings", None)
            if node.op in ("get_attr", "call_module"):
                names = (f"inlined_{number}" for number in itertools.count())
                copy.target = next(name for name in names if not hasattr(module, name))
                setattr(module, copy.target, operator.attrgetter(str(node.target))(body))
        results: Any = torch.fx.map_arg(body.graph.output_node().args[0], copies.__getitem__)
        for user in list(call.users):
            if user.target is operator.getitem and not isinstance(results, Node):
                _replace(user, results[user.args[1]])
        _replace(call, results)


def _replace(node: Node, value: Any) -> None:
    for user in list(node.users):
        arguments = user.args, user.kwargs
        user.args, user.kwargs = torch.fx.map_arg(arguments, lambda x: value if x is node else x)
    node.graph.erase_node(node)


def inline_regions(module: GraphModule) -> None:
    """For Dynamo's graph, and all the graphs within it."""
    for inner in module.children():
        if isinstance(inner, GraphModule):
            inline_regions(inner)
    calls = [node for node in module.graph.nodes if _operands(node) is not None]
    for call in calls:
        attribute, operands = call.all_input_nodes[0], _operands(call)
        if (body := module_of(attribute)) is not None and operands is not None:
            inline(module, call, body, operands)
            if not attribute.users:
                module.graph.erase_node(attribute)
    if calls:
        module.recompile()
