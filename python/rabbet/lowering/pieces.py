"""Traces a decomposition on a node's fake tensors, which gives the operations it is made of."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from rabbet.host_call import name_of
from rabbet.lowering.expr import Declined
from rabbet.lowering.operation import LOWERINGS
from rabbet.sizes import Symbolic

aten = torch.ops.aten

# Beyond this a decomposition is a loop over elements, which eager's own kernel runs better.
_MOST_PIECES = 1000
_LIFTS = (aten.lift_fresh.default, aten.lift_fresh_copy.default)


@dataclasses.dataclass(frozen=True)
class Pieces:
    graph: Graph  # its other placeholders are symbolic numbers
    operands: list[Node]  # a placeholder for each of the traced node's `all_input_nodes`
    results: Any  # a node, or a sequence of nodes and Nones


class _Recorder(TorchDispatchMode):
    """Records ATen's operations, at a fraction of the cost of tracing with proxies."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self._nodes: dict[int, Node] = {}  # by the identity of a tensor, which its node keeps alive

    def placeholder(self, value: object) -> Node:
        return self._holding(self.graph.placeholder("operand"), value)

    def node_of(self, value: Any) -> Any:
        if isinstance(value, Symbolic):
            return self.placeholder(value)
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._nodes:
            raise Declined("its decomposition holds a table of constants")
        return self._nodes[id(value)]

    def _holding(self, node: Node, value: object) -> Node:
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = node
        elif isinstance(value, list | tuple):
            for position, item in enumerate(value):
                self._holding(self.graph.call_function(operator.getitem, (node, position)), item)
        return node

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LIFTS and args[0].dim() == 0 and id(args[0]) not in self._nodes:
            with _disable_current_modes():
                number = args[0].item()
            with self:
                return torch.scalar_tensor(number, dtype=args[0].dtype, device=args[0].device)
        if func not in LOWERINGS:
            with self:
                if func.namespace == "prims":
                    return func.impl_aten(*args, **kwargs)
                if func.namespace == "aten" and func._can_decompose():
                    return func.decompose(*args, **kwargs)
        if func._schema.is_mutable:
            raise Declined(f"its decomposition writes in place with {name_of(func)}")
        if torch.Tag.data_dependent_output in func.tags:
            raise Declined("its decomposition reads a tensor's values on the host")
        result = func(*args, **kwargs)
        if result is None or any(isinstance(x, torch.Tensor) for x in tree_leaves(result)):
            if len(self.graph.nodes) > _MOST_PIECES:
                raise Declined(f"its decomposition has over {_MOST_PIECES} operations")
            arguments: Any = map_aggregate((args, kwargs), self.node_of)
            self._holding(self.graph.call_function(func, *arguments), result)
        return result


@contextlib.contextmanager
def _guarded(mode: FakeTensorMode) -> Iterator[None]:
    """Makes what the body assumes of symbolic sizes a guard of the compiled function, or declines.

    A backward graph may be compiled when the guards are already fixed. A guard that fixes a size
    would compile the whole function again for each of its values.
    """
    environment: Any = mode.shape_env
    evaluate = environment.evaluate_sym_node
    assumed: dict[sympy.Basic, None] = {}

    def watch(number: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = evaluate(number, *args, **kwargs)
        if environment._maybe_evaluate_static(number.expr) is None:
            if not number.is_bool():
                assumed[sympy.Eq(number.expr, outcome)] = None
            else:
                assumed[number.expr if outcome else sympy.Not(number.expr)] = None
        return outcome

    with (
        environment.suppress_guards(),
        environment.ignore_fresh_unbacked_symbols(),
        mock.patch.object(environment, "evaluate_sym_node", watch),
        mock.patch.object(mode, "cache_enabled", False),  # a hit would hide what was assumed
    ):
        yield
    for condition in assumed:
        is_equation = isinstance(condition, sympy.Eq) and not condition.atoms(sympy.Function)
        if environment.frozen or (is_equation and len(condition.free_symbols) == 1):
            raise Declined(f"its decomposition holds only for sizes with {condition}")
    for condition in assumed:
        environment.evaluate_expr(condition)


def _numbers_in(value: object) -> Sequence[object]:
    if isinstance(value, torch.Tensor):
        return (*value.shape, *value.stride(), value.storage_offset())
    return (value,)


def _description(value: object) -> str:
    numbers = [n.node.expr if isinstance(n, Symbolic) else n for n in _numbers_in(value)]
    return f"{value.dtype} {value.device} {numbers}" if torch.is_tensor(value) else f"{numbers}"


def signature_of(node: Node) -> Hashable:
    """Nodes with equal signatures have the same pieces."""
    positions = {operand: position for position, operand in enumerate(node.all_input_nodes)}
    arguments = map_arg((node.args, node.kwargs), lambda operand: f"%{positions[operand]}")
    return node.target, repr(arguments), *(_description(x.meta["val"]) for x in positions)


def _stand_in(value: object, mode: FakeTensorMode) -> Any:
    """A tensor that is no other operand's, and has no gradient."""
    if not isinstance(value, torch.Tensor):
        return value
    is_fake = isinstance(value, FakeTensor)
    return (value if is_fake else mode.from_tensor(value, static_shapes=True)).detach()


def trace_pieces(decomposition: Callable[..., Any], node: Node) -> Pieces:
    traced = tree_leaves([x.meta["val"] for x in (node, *node.all_input_nodes)])
    mode = next(x.fake_mode for x in traced if isinstance(x, FakeTensor))
    is_symbolic = any(isinstance(n, Symbolic) for x in traced for n in _numbers_in(x))
    recorder = _Recorder()
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        enable_python_dispatcher(),
        mode,
        _guarded(mode) if is_symbolic else contextlib.nullcontext(),
    ):
        values = {x: _stand_in(x.meta["val"], mode) for x in node.all_input_nodes}
        operands = [recorder.placeholder(value) for value in values.values()]
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        args = tuple(list(x) if isinstance(x, list) else x for x in args)  # FX's are immutable
        try:
            with recorder:
                results = decomposition(*args, **kwargs)
        except Declined:
            raise
        except Exception as error:  # eager may still accept the arguments, or has its own error
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise Declined(f"its decomposition fails: {cause}") from error
        if results is NotImplemented:
            raise Declined("its decomposition does not cover these arguments")
    results = map_aggregate(results, recorder.node_of)
    recorder.graph.output(results)
    recorder.graph.eliminate_dead_code(lambda x: x.op != "call_function" or x.meta["val"] is None)
    return Pieces(recorder.graph, operands, results)
