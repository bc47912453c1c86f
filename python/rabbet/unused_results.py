"""A second backward graph, for the calls in which only the loss gets a gradient.

A language model returns its logits beside its loss. Autograd would fill a gradient for them with
zeros, and the backward pass would have to read it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import TangentAOTInput
from torch._functorch._aot_autograd.schemas import ViewAndMutationMeta
from torch.fx import Graph, GraphModule, Node

from rabbet.control_flow import copy_of
from rabbet.linearity import is_linear
from rabbet.lowering import is_view
from rabbet.lowering.optional_gradients import if_given
from rabbet.node_writing import add_with_layout_of
from rabbet.recorder import BoxedFunction

aten = torch.ops.aten

# An attribute of AOTAutograd's metadata, which the trace cache keeps.
_LOSS_POSITION = "rabbet_loss_position"


def _remaining_operand(node: Node, zeros: set[Node]) -> Node | None:
    if node.target is if_given:
        return node.args[2]  # type: ignore[return-value]
    if node.target is not aten.add.Tensor or node.kwargs:
        return None
    others = [x for x in node.all_input_nodes if x not in zeros]
    kinds = {(str(x.meta["val"].shape), x.meta["val"].dtype) for x in (node, *others)}
    return others[0] if others and len(kinds) == 1 else None


def _joins_of(graph: Graph, tangents: list[Node]) -> dict[Node, Node] | None:
    """If the tangents are zero, the readers of zeros that are not zero themselves, each with the
    operand that it then equals. None if anything would still have to read a zero."""
    zeros, joins = set(tangents), {}
    for node in graph.nodes:
        if zeros.isdisjoint(node.all_input_nodes):
            continue
        if is_linear(node, zeros) or (is_view(node) and node.args[0] in zeros):
            zeros.add(node)
        elif (operand := _remaining_operand(node, zeros)) is not None:
            joins[node] = operand
        else:
            return None
    return joins


@dataclasses.dataclass(frozen=True)
class UnusedResults:
    loss_position: int  # among the joint graph's results
    tangents: list[str]  # the names of all but the loss's
    joins: dict[Node, Node]

    def mark(self, forward: GraphModule, backward: GraphModule) -> None:
        forward.meta["loss_position"] = self.loss_position
        backward.meta["optional_tangents"] = self.tangents


def find_unused_results(joint: Graph) -> UnusedResults | None:
    """The first result that is one number is taken for the loss."""
    inputs = joint.find_nodes(op="placeholder")
    tangents = [x for x in inputs if isinstance(x.meta.get("desc"), TangentAOTInput)]
    loss = next((x for x in tangents if x.meta["val"].dim() == 0), None)
    others = [x for x in tangents if x is not loss]
    results = list(joint.output_node().meta.get("desc", ()))
    if loss is None or not others or loss.meta["desc"].output not in results:
        return None
    if (joins := _joins_of(joint, others)) is None:
        return None
    return UnusedResults(results.index(loss.meta["desc"].output), [x.name for x in others], joins)


def note_loss_position(forward: GraphModule, metadata: ViewAndMutationMeta) -> None:
    if (position := forward.meta.get("loss_position")) is not None:
        setattr(metadata, _LOSS_POSITION, position - len(metadata.tokens))


def _without_tangents(backward: GraphModule, positions: list[int]) -> GraphModule:
    module = copy_of(backward)
    module.meta = dict(backward.meta)
    inputs = module.graph.find_nodes(op="placeholder")
    joins = _joins_of(module.graph, [inputs[i] for i in positions])
    assert joins is not None
    for join, operand in reversed(joins.items()):
        with module.graph.inserting_before(join):
            join.replace_all_uses_with(add_with_layout_of(join, operand))
    module.graph.eliminate_dead_code()
    for position in positions:
        module.graph.erase_node(inputs[position])
    module.recompile()
    return module


def _run_either(
    general: BoxedFunction, of_loss: BoxedFunction, positions: list[int], arguments: list[Any]
) -> Any:
    if arguments[positions[0]] is not None:
        return general(arguments)
    _autograd_node().set_materialize_grads(True)  # compiled autograd may make the next call
    for position in reversed(positions):
        del arguments[position]
    return of_loss(arguments)


def compile_both(
    backward: GraphModule, compile_one: Callable[[GraphModule], BoxedFunction]
) -> BoxedFunction:
    """Compiles the backward graph, and its form for the loss alone if it has one."""
    optional = backward.meta.get("optional_tangents", ())
    inputs = backward.graph.find_nodes(op="placeholder")
    positions = [i for i, node in enumerate(inputs) if node.name in optional]
    if not positions:
        return compile_one(backward)
    of_loss = compile_one(_without_tangents(backward, positions))
    return functools.partial(_run_either, compile_one(backward), of_loss, positions)


def _autograd_node() -> Any:
    return torch._C._current_autograd_node()


def _leave_gradients_absent(loss_position: int, gradients: Sequence[torch.Tensor | None]) -> None:
    """Compiled autograd traces the general graph, so it gets its zeros."""
    if torch.compiler.is_compiling() or (node := _autograd_node()) is None:
        return
    given = [i for i, gradient in enumerate(gradients) if gradient is not None]
    node.set_materialize_grads(given != [loss_position])


def _call_and_watch(compiled: Callable[..., Any], *arguments: Any) -> Any:
    results = compiled(*arguments)
    for result in results:
        node = getattr(result, "grad_fn", None)
        metadata = getattr(getattr(node, "_forward_cls", None), "metadata", None)
        if node is not None and getattr(metadata, _LOSS_POSITION, None) == result.output_nr:
            node.register_prehook(functools.partial(_leave_gradients_absent, result.output_nr))
            break
    return results


def watch_gradients(compiled: Callable[..., Any], module: GraphModule) -> Callable[..., Any]:
    """Has each backward call look at which results of Dynamo's graph got a gradient."""
    results = [x.meta.get("example_value") for x in module.graph.output_node().all_input_nodes]
    ranks = [x.dim() for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    has_loss_and_more = len(ranks) > 1 and 0 in ranks
    return functools.partial(_call_and_watch, compiled) if has_loss_and_more else compiled
