"""`random="fused"`: dropout becomes pointwise work on a key, and one draw gives a graph's keys."""

import operator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, GraphModule, Node

from rabbet.device import device_of
from rabbet.lowering.dropout import kept_elements

aten = torch.ops.aten

_KEY_WORDS = 4  # two are used; a plan takes tensors that start on 16 bytes


def separate_keys(words: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return words.unbind()


def _can_fuse(dropout: Node, device: torch.device) -> bool:
    x, (_, probability, is_training) = dropout.all_input_nodes[0].meta["val"], dropout.args
    is_forward = dropout.meta.get("partitioner_tag", "is_forward") == "is_forward"
    is_plain = x.device == device and x.layout == torch.strided and x.is_floating_point()
    is_fixed = isinstance(probability, int | float) and 0 <= probability <= 1
    return is_forward and is_plain and is_fixed and is_training is not False


def _add(graph: Graph, meta: dict[str, Any], value: Any, target: Any, *args: Any) -> Node:
    node = graph.call_function(target, args)
    node.meta = {**meta, "val": value}
    node.meta.pop("tensor_meta", None)
    return node


def _draw_keys(graph: Graph, dropouts: list[Node], device: torch.device) -> list[Node]:
    """They are drawn outside any checkpoint, so they are saved and never drawn again."""
    meta = {k: v for k, v in dropouts[0].meta.items() if k in ("partitioner_tag", "stack_trace")}
    shape = [len(dropouts), _KEY_WORDS]
    with enable_python_dispatcher():
        words = dropouts[0].meta["val"][0].new_empty(shape, dtype=torch.int32)
        rows = words.unbind()
    with graph.inserting_before(dropouts[0]):
        draw = _add(graph, meta, words, aten.randint.low, -(2**31), 2**31 - 1, shape)
        draw.kwargs = {"dtype": torch.int32, "device": device}
        keys = _add(graph, meta, rows, separate_keys, draw)
        keys.meta["host_reason"] = "with a tensor for each key, equal layers have equal kernels"
        return [_add(graph, meta, row, operator.getitem, keys, i) for i, row in enumerate(rows)]


def _replace(graph: Graph, dropout: Node, key: Node) -> None:
    x, probability = dropout.all_input_nodes[0], float(dropout.args[1])  # type: ignore[arg-type]
    traced_result, traced_mask = dropout.meta["val"]
    with graph.inserting_before(dropout):
        shape = [
            n if isinstance(n, int) else _add(graph, key.meta, n, aten.sym_size.int, x, axis)
            for axis, n in enumerate(x.meta["val"].shape)
        ]
        mask = _add(graph, dropout.meta, traced_mask, kept_elements, key, shape, probability)
        scale = 0.0 if probability == 1 else 1 / (1 - probability)
        masking = aten.native_dropout_backward.default  # x * mask * scale, in either direction
        result = _add(graph, dropout.meta, traced_result, masking, x, mask, scale)
    for user in list(dropout.users):
        assert user.target is operator.getitem
        user.replace_all_uses_with(mask if user.args[1] == 1 else result)
        graph.erase_node(user)
    graph.erase_node(dropout)


def fuse_dropout(module: GraphModule) -> None:
    """Rewrites a joint graph, or an inference graph."""
    graph = module.graph
    device = device_of(graph)
    found = graph.find_nodes(op="call_function", target=aten.native_dropout.default)
    if dropouts := [node for node in found if _can_fuse(node, device)]:
        for dropout, key in zip(dropouts, _draw_keys(graph, dropouts, device), strict=True):
            _replace(graph, dropout, key)
        module.recompile()
