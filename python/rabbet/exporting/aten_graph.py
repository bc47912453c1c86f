"""Takes `torch.export`'s graph down to the ATen graph that `torch.compile` would hand to Rabbet."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._functorch.aot_autograd import aot_module_simplified
from torch.fx import GraphModule, Node
from torch.nn.attention import SDPBackend, sdpa_kernel

from rabbet._native import Error
from rabbet.attention import keep_attentions_whole
from rabbet.inlining import graphs_in
from rabbet.options import ParsedOptions
from rabbet.repairs import REPAIRS, WritesThroughWindows

aten = torch.ops.aten


def _attend_in_pieces(*args: Any, order: Sequence[int], **kwargs: Any) -> torch.Tensor:
    """Products and a softmax, laid out as the rest of the graph was traced to expect."""
    with sdpa_kernel(SDPBackend.MATH):
        result = F.scaled_dot_product_attention(*args, **kwargs)
    inverse = [list(order).index(axis) for axis in range(len(order))]
    return result.permute(*order).contiguous().permute(*inverse)


def _take_attention_from_pytorch(module: GraphModule) -> None:
    """Rabbet's own lowering is right on every target, also where it is not one kernel."""
    nodes = module.graph.find_nodes(
        op="call_function", target=aten.scaled_dot_product_attention.default
    )
    for node in nodes:
        node.target = F.scaled_dot_product_attention
        for near in (node, *node.all_input_nodes):
            near.meta["example_value"] = near.meta.get("val")
    keep_attentions_whole(module, ParsedOptions())  # as for the CPU, where it takes the most
    for node in nodes:
        if node.target is F.scaled_dot_product_attention:
            node.target = _attend_in_pieces
            node.update_kwarg("order", node.meta["val"].dim_order())
    module.recompile()


def _is_tensor(value: object) -> bool:
    return isinstance(value, Node) and isinstance(value.meta.get("val"), torch.Tensor)


def _pass_only_tensors(graph: torch.fx.Graph) -> None:
    """Tracing has put the other arguments' values in the graph. Each result gets its own memory."""
    output = graph.output_node()
    results: Any = output.args[0]
    layout: dict[str, Any] = {"memory_format": torch.contiguous_format}
    with graph.inserting_before(output):
        copies = [
            graph.call_function(aten.clone.default, (x,), layout) for x in results if _is_tensor(x)
        ]
    output.args = (tuple(copies),)
    for node in graph.find_nodes(op="placeholder"):
        if not _is_tensor(node):
            for user in list(node.users):
                user.args, user.kwargs = torch.fx.map_arg(
                    (user.args, user.kwargs),
                    lambda x: x.meta["val"] if x is node else x,  # noqa: B023
                )
            graph.erase_node(node)


def aten_graph_of(module: GraphModule) -> GraphModule:
    """It takes the tensors among the module's arguments. The module is used up."""
    _pass_only_tensors(module.graph)
    for part in graphs_in(module):
        _take_attention_from_pytorch(part)
    graphs: list[GraphModule] = []

    def keep(graph: GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
        graphs.append(graph)
        return graph.forward

    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    try:
        aot_module_simplified(
            module,
            inputs,
            fw_compiler=keep,  # type: ignore[arg-type]
            decompositions=REPAIRS,
            keep_inference_input_mutations=True,
        )
    except WritesThroughWindows:
        raise Error(
            "cannot export a write through an unfold whose windows leave elements out: it "
            "would need PyTorch"
        ) from None
    return graphs[0]
