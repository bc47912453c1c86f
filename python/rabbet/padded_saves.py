"""Saves a product's wide 16-bit result with rows that start on 16 bytes, whatever their length.

With an odd vocabulary, a GPU would otherwise write and read the logits two bytes at a time.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from rabbet.lowering import has_pointwise_tag, root_of
from rabbet.lowering.products import PLAIN_PRODUCTS
from rabbet.node_writing import add_node

aten = torch.ops.aten

_ROW_MULTIPLE = 8
_SHORTEST_ROW = 1024


def _padding(node: Node) -> int:
    value = node.meta.get("val")
    if root_of(node).target not in PLAIN_PRODUCTS or not isinstance(value, torch.Tensor):
        return 0
    length = value.size(-1) if value.dim() > 1 else 0
    is_wide = isinstance(length, int) and length >= _SHORTEST_ROW and value.element_size() == 2
    return -length % _ROW_MULTIPLE if is_wide and value.is_contiguous() else 0


def _reads_only_elements(placeholder: Node) -> bool:
    """Whether only pointwise work reads the value, or views of it that keep its rows."""

    def keeps_rows(user: Node) -> bool:
        is_view = user.target in (aten.view.default, aten._unsafe_view.default)
        return is_view and user.meta["val"].size(-1) == placeholder.meta["val"].size(-1)

    return all(
        user.target is aten._to_copy.default
        or has_pointwise_tag(user)
        or (keeps_rows(user) and _reads_only_elements(user))
        for user in placeholder.users
    )


def pad_saved_rows(forward: GraphModule, backward: GraphModule, first_saved: int) -> None:
    """`first_saved` counts the forward graph's own results."""
    output = forward.graph.output_node()
    results: Any = output.args[0]
    roots = [root_of(node) for node in results if isinstance(node, Node)]
    placeholders = backward.graph.find_nodes(op="placeholder")
    by_name = {node.name: node for node in placeholders}
    for saved in results[first_saved:]:
        padding, placeholder = _padding(saved), by_name.get(saved.name)
        is_unshared = roots.count(root_of(saved)) == 1
        if not (padding and placeholder and is_unshared and _reads_only_elements(placeholder)):
            continue
        with forward.graph.inserting_after(saved):
            padded = add_node(saved, aten.constant_pad_nd.default, saved, [0, padding])
        output.replace_input_with(saved, padded)
        placeholder.meta["val"] = padded.meta["val"]
        length = saved.meta["val"].size(-1)
        with backward.graph.inserting_after(placeholders[-1]):
            rows = add_node(placeholder, aten.slice.Tensor, placeholder, -1, 0, length)
        for user in placeholder.users.keys() - {rows}:
            user.replace_input_with(placeholder, rows)
        forward.recompile()
        backward.recompile()
