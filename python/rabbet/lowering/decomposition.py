"""Lowers a node: by its own lowering, or else piece by piece through a decomposition."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from rabbet.dtypes import is_float
from rabbet.host_call import is_pytorchs_own, keeps_operands, name_of
from rabbet.lowering.expr import Declined, Expr
from rabbet.lowering.host_reasons import host_reason
from rabbet.lowering.operation import LOWERINGS, Operation
from rabbet.lowering.pieces import Pieces, signature_of, trace_pieces
from rabbet.lowering.views import root_of

aten = torch.ops.aten

NO_LOWERING = "Rabbet has no lowering for it"
_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def _decomposition_of(target: object) -> Callable[..., Any] | None:
    if not is_pytorchs_own(target) or target._schema.is_mutable or target.is_view:
        return None
    if target.namespace == "prims":
        return getattr(target, "impl_aten", None)
    return decomposition_table.get(target)


def reason_against(target: object) -> str | None:
    """Why the operation is left to the host whatever its arguments are."""
    if target in LOWERINGS:
        return None
    return host_reason(target) or (None if _decomposition_of(target) else NO_LOWERING)


def may_lower(target: object) -> bool:
    return reason_against(target) is None


def _check_results(op: Operation) -> None:
    value = op.node.meta.get("val")
    if value is None:
        raise Declined("tracing did not record its result")
    for result in op.results:
        if not isinstance(result, torch.Tensor | None):
            raise Declined("its result is not a tensor")
        if result is not None and (obstacle := op.tensors.obstacle(result)):
            raise Declined(f"its result is {obstacle}")
        if op.tensors.on_host(result):
            operands = (operand.meta.get("val") for operand in op.node.all_input_nodes)
            if result is not value or not all(getattr(x, "is_cpu", True) for x in operands):
                raise Declined("its result is on the CPU")


def lower(op: Operation) -> Any:
    """The node's results as values of the graph, with eager's dtypes."""
    node = op.node
    if (reason := reason_against(node.target)) is not None:
        raise Declined(node.meta.get("host_reason", reason))
    if node.kwargs.get("pin_memory"):
        raise Declined("it pins memory")
    _check_results(op)
    args, kwargs = map_arg((node.args, node.kwargs), op.argument)
    if any(isinstance(argument, complex) for argument in args):
        raise Declined("an argument is complex")
    lowering = LOWERINGS.get(node.target)
    return op.checked(decomposed(op) if lowering is None else lowering(op, *args, **kwargs))


def _pieces_of(op: Operation) -> Pieces:
    signature = signature_of(op.node)
    if signature not in op.traced:
        decomposition = _decomposition_of(op.node.target)
        assert decomposition is not None
        try:
            op.traced[signature] = trace_pieces(decomposition, op.node)
        except Declined as reason:
            op.traced[signature] = str(reason)
    pieces: Pieces | str = op.traced[signature]
    if isinstance(pieces, str):
        raise Declined(pieces)
    return pieces


def decomposed(op: Operation) -> Any:
    """The lowering of whatever has none. A lowering may also call it for the cases that it omits.

    If any piece is declined, so is the whole, and the host runs eager's one kernel.
    """
    if keeps_operands(op.node):
        raise Declined("it depends on how its operands lie in memory")
    # PyTorch defines a primitive, such as prims.acos, by the operation that decomposes into it.
    if signature_of(op.node) in op.within or len(op.within) > 16:
        raise Declined(NO_LOWERING)
    return _Expansion(op, _pieces_of(op)).results()


def lower_function(
    op: Operation, function: Callable[..., Any], traced: Sequence[Any], lowered: Sequence[Any]
) -> Any:
    """For a lowering that has a function of PyTorch's operations to apply to values of the graph.

    `traced` has a fake tensor or a number for each of the `lowered` arguments.
    """
    graph = Graph()
    arguments = {graph.placeholder("operand"): value for value in lowered}
    for placeholder, value in zip(arguments, traced, strict=True):
        placeholder.meta["val"] = value
    call = graph.call_function(function, tuple(arguments))
    call.meta["val"] = None

    def memory_under(_view: Node) -> tuple[Expr, Node]:
        raise Declined("it depends on how its operands lie in memory")

    whole = dataclasses.replace(
        op, node=call, argument=arguments.__getitem__, memory_under=memory_under
    )
    return _Expansion(whole, trace_pieces(function, call)).results()


class _Expansion:
    """One node's pieces, as values of the graph."""

    def __init__(self, whole: Operation, pieces: Pieces) -> None:
        self._whole = whole
        self._pieces = pieces
        self._operands = dict(zip(pieces.operands, whole.node.all_input_nodes, strict=True))
        self._within = (*whole.within, signature_of(whole.node))
        self._values: dict[Node, Any] = {}

    def results(self) -> Any:
        for piece in self._pieces.graph.nodes:
            if piece.op == "call_function":
                self._values[piece] = self._lower(piece)
        return map_arg(self._pieces.results, self._argument)

    def _lower(self, piece: Node) -> Any:
        if piece.target is operator.getitem:
            return self._values[piece.all_input_nodes[0]][piece.args[1]]
        op = dataclasses.replace(
            self._whole,
            node=piece,
            argument=self._argument,
            memory_under=self._memory_under,
            within=self._within,
        )
        try:
            value = lower(op)
        except Declined as reason:
            is_itself = name_of(piece.target) == name_of(self._whole.node.target)
            if is_itself or str(reason).startswith("it needs"):
                raise
            raise Declined(f"it needs {name_of(piece.target)}, and {reason}") from None
        # A decomposition that computes in fp32 ends with a cast, which the user did not write.
        if piece.target in _CASTS and all(user.op == "output" for user in piece.users):
            wide = self._argument(piece.all_input_nodes[0])
            if is_float(wide.dtype) and is_float(op.dtype):
                return wide.to(op.dtype)
        return value

    def _argument(self, piece: Node) -> Any:
        if piece in self._operands:
            return self._whole.argument(self._operands[piece])
        if piece.op == "placeholder":
            return self._whole.number(piece.meta["val"])
        return self._values[piece]

    def _memory_under(self, view: Node) -> tuple[Expr, Node]:
        root = root_of(view)
        if root in self._operands:
            return self._whole.memory_under(self._operands[root])
        value, strides = self._values[root], self._whole.tensors.writable_strides(root.meta["val"])
        return value.new(value.graph.store(value.value, strides)), root
