"""Adds nodes to a traced graph, with the values that tracing would have given them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

aten = torch.ops.aten

_INHERITED = ("partitioner_tag", "stack_trace", "nn_module_stack", "seq_nr")


def _value_of(node: Node) -> Any:
    return node.meta["val"]


@contextlib.contextmanager
def tracing_settings() -> Iterator[None]:
    """For fake tensors, in a graph that has its gradients and autocast's casts already."""
    with enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        yield


def trace(function: Callable[..., Any], values: Iterable[Any], mode: FakeTensorMode) -> GraphModule:
    """The operations that the function is made of, given the values of some nodes."""
    with mode, tracing_settings():
        return make_fx(function)(*(x.detach() if torch.is_tensor(x) else x for x in values))


def add_node(model: Node, function: Callable[..., Any], *args: Any, **constants: Any) -> Node:
    """Calls the function at the graph's insertion point. `model` lends its origin."""
    node = model.graph.call_function(function, args, constants)
    with _value_of(model).fake_mode, enable_python_dispatcher():
        node.meta = model.meta | {"val": function(*map_arg(args, _value_of), **constants)}
    node.meta.pop("tensor_meta", None)
    return node


def add_with_layout_of(model: Node, operand: Node) -> Node:
    """The operand, fit to stand in for the dense `model`, whose views count on its strides. Any
    copy is added at the graph's insertion point."""
    wanted = _value_of(model)
    if str(wanted.stride()) == str(_value_of(operand).stride()):
        return operand
    order = list(wanted.dim_order())
    inverse = [order.index(axis) for axis in range(len(order))]
    permuted = add_node(model, aten.permute.default, operand, order)
    dense = add_node(model, aten.clone.default, permuted, memory_format=torch.contiguous_format)
    return add_node(model, aten.permute.default, dense, inverse)


def add_traced(model: Node, function: Callable[..., Any], operands: list[Node]) -> Any:
    """Does the same with the operations that the function is made of. It is given a dict of the
    operands' values, and its tensors are returned as nodes."""
    inputs = list(dict.fromkeys(operands))
    traced = trace(
        lambda *values: function(dict(zip(inputs, values, strict=True))),
        map(_value_of, inputs),
        _value_of(model).fake_mode,
    ).graph
    copies = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
    results = model.graph.graph_copy(traced, copies)
    for node in set(copies.values()).difference(inputs):
        node.meta |= {key: model.meta[key] for key in _INHERITED if key in model.meta}
    return results
