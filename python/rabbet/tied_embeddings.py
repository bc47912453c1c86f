"""Adds an embedding's gradient to that of the output layer that shares its weight, in the product's
epilogue. A step uses few of the rows, so only those are ever in memory."""

import torch
from torch._functorch.partitioners import _size_of
from torch.fx import GraphModule, Node

from rabbet.lowering.used_rows import last_uses, spread_rows
from rabbet.node_writing import add_node

aten = torch.ops.aten

_LEAST_SAVING = 2  # how many times larger the whole gradient is than its used rows


def _is_tied(gradient: Node) -> bool:
    users = list(gradient.users)
    return len(users) == 1 and users[0].target is aten.add.Tensor


def _keep_used_rows(whole: Node) -> None:
    of_rows, tokens, count, padding, by_frequency = whole.args
    with whole.graph.inserting_before(whole):
        uses = add_node(whole, last_uses, tokens, count)
        places = add_node(whole, aten.take.default, uses, tokens)
        # PyTorch sorts them, in half as many passes if they have 32 bits.
        places = add_node(whole, torch.ops.prims.convert_element_type.default, places, torch.int32)
        flat = add_node(whole, aten.view.default, places, [-1])  # Dynamo cannot trace `sym_numel`
        used = add_node(whole, aten.sym_size.int, flat, 0)
        rows = add_node(
            whole, aten.embedding_dense_backward.default, of_rows, places, used, -1, by_frequency
        )
        whole.replace_all_uses_with(add_node(whole, spread_rows, rows, uses, padding))
    whole.graph.erase_node(whole)


def shrink_tied_gradients(backward: GraphModule) -> None:
    target = aten.embedding_dense_backward.default
    for node in backward.graph.find_nodes(op="call_function", target=target):
        of_rows, tokens = node.all_input_nodes[:2]
        is_sparse = 0 < _LEAST_SAVING * _size_of(of_rows) <= _size_of(node)
        is_fixed = isinstance(node.args[2], int) and tokens.meta["val"].dtype == torch.int64
        if is_sparse and is_fixed and _is_tied(node):
            _keep_used_rows(node)
            backward.recompile()
