"""`mode="reduce-overhead"`: which graphs run as CUDA graphs, host calls included."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from rabbet.collectives import has_collectives
from rabbet.device import Device, device_of
from rabbet.host_call import name_of
from rabbet.lowering import root_of
from rabbet.recorder import BoxedFunction, recorder_for
from rabbet.replayer import Replayer, Roles, run_plainly
from rabbet.translate import reason_for_program_order

_RUN_ON_THE_HOST = (
    "cond",
    "while_loop",
    "with_effects",
    "run_and_save_rng_state",
    "run_with_rng_state",
)


def _operands_named(node: Node, *names: str) -> Iterator[Any]:
    if isinstance(node.target, torch._ops.OpOverload):
        pairs = zip(node.target._schema.arguments, node.args, strict=False)
        yield from (operand for formal, operand in pairs if formal.name in names)


def _is_random_state(node: Node) -> bool:
    """Attention gives it on the CPU or the GPU, whatever tracing says."""
    neighbours = (*node.all_input_nodes, *node.users)
    value = node.meta["val"]
    is_number = value.dim() == 0 and not value.is_floating_point()
    return is_number and any("attention" in name_of(x.target) for x in neighbours)


def _obstacle(graph: Graph, device: torch.device, is_training: bool) -> str | None:
    if is_training and has_collectives(graph):
        return "it has collectives, which all ranks would have to record in the same step"
    for node in graph.nodes:
        is_higher_order = isinstance(node.target, torch._ops.HigherOrderOperator)
        if is_higher_order and name_of(node.target) in _RUN_ON_THE_HOST:
            return f"{name_of(node.target)} has to run on the host each time"
        value = node.meta.get("val")
        is_read = isinstance(value, torch.Tensor) and node.users and not _is_random_state(node)
        if is_read and (value.device != device or value.layout != torch.strided):
            return f"{name_of(node.target)} is not a dense tensor on {device}"
        symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
        if any(isinstance(x, symbolic) and not x.node.has_hint() for x in tree_leaves(value)):
            return f"the result of {name_of(node.target)} depends on data"
    return reason_for_program_order(list(graph.nodes))


def _positions(graph: Graph, chosen: set[Node]) -> set[int]:
    return {i for i, node in enumerate(graph.find_nodes(op="placeholder")) if node in chosen}


def _updated(graph: Graph) -> set[int]:
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    return _positions(graph, {copy.args[0] for copy in copies})


def _weights() -> list[int]:
    """The positions of parameters and buffers in the graph that AOTAutograd has in hand."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    assert metadata is not None
    return metadata.static_input_indices


def _host_seeds(graph: Graph) -> set[int]:
    """Memory-efficient attention reads its random state on the CPU, unless it is being recorded."""
    attentions = (node for node in graph.nodes if "efficient_attention" in name_of(node.target))
    seeds = {
        x for node in attentions for x in _operands_named(node, "philox_seed", "philox_offset")
    }
    return _positions(graph, seeds)


class Replays:
    """Wraps the compiled graphs of one trace. They come back as they are if it cannot record."""

    def __init__(self) -> None:
        self._moving_saved: set[str] = set()  # views of those inputs that have no fixed address

    def inference(self, run: BoxedFunction, graph: Graph) -> BoxedFunction:
        return self._wrap(run, graph, Roles({*_weights(), *_updated(graph)}), is_training=False)

    def forward(self, run: BoxedFunction, graph: Graph, first_saved: int) -> BoxedFunction:
        fixed = {*_weights(), *_updated(graph)}
        moving = {x for i, x in enumerate(graph.find_nodes(op="placeholder")) if i not in fixed}
        results = graph.output_node().all_input_nodes
        self._moving_saved = {node.name for node in results if root_of(node) in moving}
        return self._wrap(run, graph, Roles(fixed, first_saved), is_training=True)

    def backward(self, run: BoxedFunction, graph: Graph) -> BoxedFunction:
        """It reads saved values where they lie, so it is recorded once for each forward pool."""
        saved = {
            node
            for node in graph.find_nodes(op="placeholder")
            if not (node.name.startswith("tangents_") or node.name in self._moving_saved)
        }
        seeds = _host_seeds(graph)
        fixed = _positions(graph, saved) - seeds | _updated(graph)
        roles = Roles(fixed, is_guarded=False, seeds=seeds)
        return self._wrap(run, graph, roles, is_training=True)

    @staticmethod
    def _wrap(run: BoxedFunction, graph: Graph, roles: Roles, is_training: bool) -> BoxedFunction:
        device = device_of(graph)
        if (recorder := recorder_for(device)) is None:
            return run
        if obstacle := _obstacle(graph, device, is_training):
            Device.warn(f"this graph runs without a CUDA graph: {obstacle}")
            return functools.partial(run_plainly, run, roles)
        return Replayer(run, recorder, roles)
