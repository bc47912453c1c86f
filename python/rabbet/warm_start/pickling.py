"""Turns a compiled function into bytes and back: its IR as text, its frame and its host calls."""

import io
import operator
import pickle
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from rabbet._native import Error, Graph, Options
from rabbet.options import library_folders
from rabbet.sizes import Symbolic
from rabbet.warm_start.key import BUILD

# What only has a meaning within the trace that made it.
_TRACED = (FakeTensor, Symbolic, Node, torch.fx.Graph, torch.Generator, torch.ScriptObject)


def _operation(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def _graph(text: str) -> Graph:
    return Graph.from_text(text)


def _options(values: tuple[object, ...]) -> Options:
    options = Options()
    options.values = values
    options.library_folders = library_folders()
    return options


class _Result:
    """Stands for an earlier node."""

    def __init__(self, node: Node) -> None:
        self.name = node.name


def _result_of(node: Node) -> Any:
    return _Result(node)


class _SavedNode(NamedTuple):
    name: str
    op: str
    target: Any
    arguments: Any  # positional and by keyword


def _module(nodes: list[_SavedNode], attributes: dict[str, Any]) -> GraphModule:
    """FX's own unpickling traces the code again, which turns a random tensor into a constant."""
    graph = torch.fx.Graph()
    made: dict[str, Node] = {}
    for name, op, target, arguments in nodes:
        args, kwargs = map_aggregate(
            arguments, lambda x: made[x.name] if isinstance(x, _Result) else x
        )
        made[name] = graph.create_node(op, target, args, kwargs, name)
    return _LazyGraphModule(attributes, graph)


def _reduce_module(module: GraphModule) -> tuple[Any, ...]:
    nodes = [
        _SavedNode(node.name, node.op, node.target, map_arg((node.args, node.kwargs), _result_of))
        for node in module.graph.nodes
    ]
    names = [node.target for node in nodes if node.op in ("get_attr", "call_module")]
    return _module, (nodes, {name: operator.attrgetter(name)(module) for name in names})


def _reduce_graph(graph: Graph) -> tuple[Any, ...]:
    text = graph.to_text()
    if Graph.from_text(text).to_text() != text:
        raise Error("its IR does not read back as it was written")
    return _graph, (text,)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _TRACED):
            raise Error(f"it holds a {type(value).__name__}")
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _operation, (str(value),)
        if isinstance(value, torch._ops.HigherOrderOperator):
            return _operation, (f"higher_order.{value.name()}",)
        if isinstance(value, GraphModule):
            return _reduce_module(value)
        if isinstance(value, Graph):
            return _reduce_graph(value)
        return (_options, (value.values,)) if isinstance(value, Options) else NotImplemented


def to_bytes(function: Callable[..., Any]) -> bytes:
    """Raises Error if the function holds something that another process could not use."""
    stream = io.BytesIO()
    try:
        with _disable_current_modes():
            _Pickler(stream).dump(function)
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError) as error:
        raise Error(f"the graph cannot be saved: {error}") from error
    return BUILD.encode() + zlib.compress(stream.getvalue(), level=1)  # which adds a checksum


def from_bytes(data: bytes) -> Callable[..., Any]:
    if not data.startswith(BUILD.encode()):
        raise Error("the graph was saved by another build of Rabbet; compile it again")
    try:
        pickled = zlib.decompress(data[len(BUILD) :])
    except zlib.error as error:
        raise Error(f"the saved graph is damaged: {error}") from None
    with _disable_current_modes():
        function: Callable[..., Any] = pickle.loads(pickled)
    return function
