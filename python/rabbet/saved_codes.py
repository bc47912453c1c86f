"""A quantized weight is dequantized again in the backward pass, so only its codes are saved."""

import torch
from torch.fx import Graph, Node

from rabbet.lowering import has_pointwise_tag
from rabbet.lowering.views import is_view
from rabbet.saved_values import recompute

aten = torch.ops.aten

_CODES = torch.uint8, torch.int8, torch.int32, torch.float8_e4m3fn, torch.float8_e5m2
_OTHER_STEPS = (
    aten._to_copy.default,
    aten._unsafe_view.default,
    aten.arange.default,
    aten.arange.start_step,
    aten.cat.default,
    aten.stack.default,
)


def _holds_codes(node: Node) -> bool:
    return node.op == "placeholder" and getattr(node.meta.get("val"), "dtype", None) in _CODES


def _is_light(node: Node) -> bool:
    if node.op != "call_function":
        return node.op == "placeholder" and not node.name.startswith("tangents")
    is_lookup = node.target is aten.index.Tensor and node.all_input_nodes[0].meta["val"].dim() == 1
    return is_view(node) or has_pointwise_tag(node) or is_lookup or node.target in _OTHER_STEPS


def prefer_saving_codes(joint: Graph) -> None:
    # For each value that light work makes from the inputs alone, whether some of those are codes.
    has_codes: dict[Node, bool] = {}
    for node in joint.nodes:
        if _is_light(node) and all(x in has_codes for x in node.all_input_nodes):
            has_codes[node] = _holds_codes(node) or any(has_codes[x] for x in node.all_input_nodes)
    products = joint.find_nodes(op="call_function", target=aten.mm.default)
    pending = [x for product in products for x in product.all_input_nodes]
    while pending:
        node = pending.pop()
        if has_codes.pop(node, False) and node.op != "placeholder":
            recompute(node)
            pending += node.all_input_nodes
