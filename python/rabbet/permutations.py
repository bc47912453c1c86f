"""Rewrites the gradients of indexing by a permutation, as an expert layer's routing has them.

The gradient of `x[index]` adds rows up where the index says. If the index is known to hold each row
a fixed number of times, that is a gather and a short sum: it has a fixed order and needs no sort.
"""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

aten = torch.ops.aten


def _traced(node: Node) -> Any:
    return node.meta["val"]


def sorted_vector(node: object) -> Node | None:
    """The sort, if the node is the indices that sort a vector."""
    if not isinstance(node, Node) or node.target is not operator.getitem or node.args[1] != 1:
        return None
    sort = node.all_input_nodes[0]
    is_sort = sort.target in (aten.sort.default, aten.sort.stable)
    return sort if is_sort and _traced(node).dim() == 1 else None


def _has_length(node: Node, length: int | torch.SymInt) -> bool:
    return bool(_traced(node).dim() > 0 and statically_known_true(_traced(node).size(0) == length))


def _put_operands(node: Node) -> tuple[Node, Node, Node, bool] | None:
    """The base, index, values and `accumulate` of an `index_put` that writes one row an index."""
    if node.target is not aten.index_put.default:
        return None
    arguments: Any = node.args
    base, indices, values, *accumulate = arguments
    if len(indices) != 1 or indices[0] is None or _traced(indices[0]).dim() != 1:
        return None
    wanted = (_traced(indices[0]).size(0), *_traced(base).shape[1:])
    given = _traced(values).shape
    if len(given) != len(wanted) or _traced(values).dtype != _traced(base).dtype:
        return None
    if not all(statically_known_true(a == b) for a, b in zip(given, wanted, strict=True)):
        return None
    return base, indices[0], values, bool(any(accumulate) or node.kwargs.get("accumulate"))


def _inverted(node: Node) -> Node | None:
    """The indices of a sort, if the node is their inverse."""
    if (sort := sorted_vector(node)) is not None:
        keys = sort.all_input_nodes[0]
        is_ascending = not (any(sort.args[2:]) or sort.kwargs.get("descending"))
        return keys if is_ascending and sorted_vector(keys) is not None else None
    if (operands := _put_operands(node)) is None:
        return None
    base, index, values, accumulates = operands
    counts_up = values.target is aten.arange.default and _traced(values).dtype == torch.int64
    fills_base = sorted_vector(index) is not None and _has_length(base, _traced(index).size(0))
    return index if counts_up and fills_base and not accumulates else None


def _as_quotient(index: Node) -> tuple[Node, int]:
    """The index as `dividend // divisor`."""
    divides = index.target is aten.floor_divide.default or (
        index.target is aten.div.Tensor_mode and index.kwargs.get("rounding_mode") is not None
    )
    if divides and type(divisor := index.args[1]) is int and divisor > 0:
        return index.all_input_nodes[0], divisor
    return index, 1


def _gather_instead(node: Node, base: Node, index: Node, values: Node) -> None:
    permutation, repeats = _as_quotient(index)
    inverse = _inverted(permutation)
    is_permutation = inverse is not None or sorted_vector(permutation) is not None
    rows = _traced(base).size(0)
    if not is_permutation or not _has_length(permutation, rows * repeats):
        return

    def add(target: Any, *args: Any, **kwargs: Any) -> Node:
        with node.graph.inserting_before(node):
            added = node.graph.call_function(target, args, kwargs)
        with _traced(node).fake_mode:
            added.meta = node.meta | {"val": target(*map_arg(args, _traced), **kwargs)}
        added.meta.pop("tensor_meta", None)
        return added

    if inverse is None:
        length = _traced(permutation).size(0)
        count = length if isinstance(length, int) else add(aten.sym_size.int, permutation, 0)
        places = add(aten.arange.default, count, device=_traced(permutation).device)
        inverse = add(aten.index_put.default, places, [permutation], places)
    if repeats > 1:
        inverse = add(aten.view.default, inverse, [-1, repeats])
    gathered = add(aten.index.Tensor, values, [inverse])
    if repeats > 1:
        gathered = add(aten.sum.dim_IntList, gathered, [1])
    total = add(aten.add.Tensor, base, gathered)
    total.meta["val"] = _traced(node)
    node.replace_all_uses_with(total)
    node.graph.erase_node(node)


def gather_permuted_gradients(joint: torch.fx.GraphModule) -> None:
    """Rewrites AOTAutograd's joint graph."""
    nodes = joint.graph.find_nodes(op="call_function", target=aten.index_put.default)
    for node in nodes:
        if (
            (operands := _put_operands(node)) is not None
            and operands[3]
            and _traced(node).is_floating_point()
        ):
            _gather_instead(node, *operands[:3])
    if nodes:
        joint.recompile()
