"""Adds an embedding's gradient to that of the output layer that shares its weight, in the product's
epilogue. A step uses few of the rows, so only those are ever in memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch.partitioners import _size_of
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from rabbet.lowering.used_rows import last_uses, spread_rows

aten = torch.ops.aten

_LEAST_SAVING = 4  # how many times larger the whole gradient is than its used rows


def _is_tied(gradient: Node) -> bool:
    users = list(gradient.users)
    return len(users) == 1 and users[0].target is aten.add.Tensor


def _add(model: Node, function: Callable[..., Any], *args: Any) -> Node:
    node = model.graph.call_function(function, args)
    with model.meta["val"].fake_mode, enable_python_dispatcher():
        node.meta = model.meta | {"val": function(*map_arg(args, lambda x: x.meta["val"]))}
    node.meta.pop("tensor_meta", None)
    return node


def _keep_used_rows(whole: Node) -> None:
    of_rows, tokens, count, padding, by_frequency = whole.args
    with whole.graph.inserting_before(whole):
        uses = _add(whole, last_uses, tokens, count)
        places = _add(whole, aten.take.default, uses, tokens)
        used = _add(whole, aten.sym_numel.default, tokens)
        rows = _add(
            whole, aten.embedding_dense_backward.default, of_rows, places, used, -1, by_frequency
        )
        whole.replace_all_uses_with(_add(whole, spread_rows, rows, uses, padding))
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
