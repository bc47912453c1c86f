"""Rewrites a graph's complex tensors as real ones with a last axis of extent 2.

A tensor's *pairs* are its memory as `view_as_real` shows it, so they have eager's layout, and a
view of the tensor is a view of its pairs. An operation that cannot be rewritten gets its operands
through `view_as_complex`, and stays with the host.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map_only

from rabbet.lowering.complex_arithmetic import FORMULAS, Number, on_pairs

aten = torch.ops.aten

_Arguments = dict[str, Any]


def _append(name: str, last: int) -> Callable[[_Arguments, int], None]:
    return lambda arguments, _rank: arguments.update({name: [*arguments[name], last]})


def _permute(arguments: _Arguments, rank: int) -> None:
    arguments["dims"] = [*arguments["dims"], rank]


def _reduce(arguments: _Arguments, rank: int) -> None:
    arguments.update(dim=arguments.get("dim") or list(range(rank)), dtype=None)


def _pad(arguments: _Arguments, _rank: int) -> None:
    arguments["pad"] = [0, 0, *arguments["pad"]]


def _clone(arguments: _Arguments, _rank: int) -> None:
    arguments["memory_format"] = None


# Operations that do the same to pairs, once their axes count from the front. Each has what else
# must change in its arguments, given the rank of its first one.
_MOVES: dict[object, Callable[[_Arguments, int], None] | None] = {
    **dict.fromkeys(
        (aten.view.default, aten._unsafe_view.default, aten.expand.default), _append("size", 2)
    ),
    **dict.fromkeys(
        (aten.slice_backward.default, aten.select_backward.default), _append("input_sizes", 2)
    ),
    **dict.fromkeys((aten.sum.dim_IntList, aten.mean.dim), _reduce),
    aten.repeat.default: _append("repeats", 1),
    aten.permute.default: _permute,
    aten.constant_pad_nd.default: _pad,
    aten.clone.default: _clone,
    **dict.fromkeys((aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default)),
    **dict.fromkeys(
        (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default)
    ),
    **dict.fromkeys((aten.slice.Tensor, aten.select.int, aten.transpose.int, aten.unbind.int)),
    **dict.fromkeys((aten.split.Tensor, aten.split_with_sizes.default, aten.flip.default)),
    **dict.fromkeys(
        (aten.cat.default, aten.stack.default, aten.index.Tensor, aten.index_put.default)
    ),
    **dict.fromkeys((aten.index_select.default, aten.index_add.default, aten.index_copy.default)),
    **dict.fromkeys((aten.slice_scatter.default, aten.select_scatter.default)),
}
# Their `dim` is an axis of the result.
_ADDING_AN_AXIS = (aten.unsqueeze.default, aten.stack.default, aten.select_backward.default)
_DATA = ("self", "tensors", "grad_output", "src", "source", "values")


def _traced(node: object) -> Any:
    return node.meta.get("val") if isinstance(node, Node) else None


def _is_complex(value: object) -> bool:
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in tree_leaves(value))


def has_complex_values(graph: Graph) -> bool:
    return any(_is_complex(_traced(node)) for node in graph.nodes)


def _memory_of(z: torch.Tensor) -> torch.Tensor:
    with enable_python_dispatcher(), torch.no_grad():
        return torch.view_as_real(z.conj() if z.is_conj() else z)


def _spelled_out(node: Node) -> tuple[Any, _Arguments]:
    """The node's operation, or a more general one that does the same, and all its arguments."""
    target: Any = node.target
    args, kwargs = node.args, node.kwargs
    if target in (aten.sum.default, aten.mean.default):
        target, args = (
            aten.sum.dim_IntList if target is aten.sum.default else aten.mean.dim,
            (*args, None),
        )
    elif target is aten.t.default:
        target, args = aten.transpose.int, (*args, 0, -1)
    if target not in _MOVES:
        return target, {}
    parameters = target._schema.arguments
    arguments = {x.name: x.default_value for x in parameters if x.has_default_value()}
    return target, arguments | dict(zip((x.name for x in parameters), args, strict=False)) | kwargs


class _Rewriter:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self._graph = graph
        self._device = device
        self._pairs: dict[Node, Node] = {}
        self._made: set[Node] = set()
        self._node: Node  # the one in hand

    def run(self) -> None:
        for node in list(self._graph.nodes):
            values = [_traced(x) for x in (node, *node.all_input_nodes)]
            is_concerned = node.op == "call_function" and _is_complex(values)
            if is_concerned and all(map(self._can_hold, tree_leaves(values))):
                self._node = node
                with self._graph.inserting_before(node):
                    self._rewrite(node)
        for node in reversed(self._graph.nodes):
            if node in self._made and not node.users:
                self._graph.erase_node(node)

    def _can_hold(self, value: object) -> bool:
        if not isinstance(value, torch.Tensor):
            return not isinstance(value, torch.SymInt) or not free_unbacked_symbols(value)
        return (
            value.layout == torch.strided
            and not (value.is_nested or value.is_neg() or value._is_zerotensor())
            and value.dtype != torch.complex32
            and value.device == self._device
            and not (isinstance(value, FakeTensor) and free_unbacked_symbols(value))
        )

    def _rewrite(self, node: Node) -> None:
        operand: Any = node.args[0] if node.args else None
        if node.target is aten._assert_tensor_metadata.default:  # tracing has checked it
            self._graph.erase_node(node)
        elif node.target is aten.sym_size.int:
            axis: Any = node.args[1]
            node.args = (self._pairs_of(operand), axis % _traced(operand).dim())
        elif node.target is aten.view_as_complex.default:
            self._pairs[node] = operand
            self._made.add(node)
        elif node.target is aten._conj.default:
            self._replace(node, self._pairs_of(operand))
        elif node.target is aten.view_as_real.default:
            self._replace(node, self._like(node, aten.alias.default, (self._pairs_of(operand),)))
        elif node.target is operator.getitem:
            if operand in self._pairs:
                self._replace(
                    node, self._like(node, operator.getitem, (self._pairs[operand], node.args[1]))
                )
        elif node.target in FORMULAS and not _traced(node).is_conj():
            self._replace(node, self._computed(node))
        elif (moved := self._moved(node)) is not None:
            self._replace(node, moved)

    def _add(self, target: Any, args: tuple[Any, ...], value: Any, kwargs: Any = None) -> Node:
        node = self._graph.call_function(target, args, kwargs)
        node.meta = {**self._node.meta, "val": value}
        self._made.add(node)
        return node

    def _like(self, node: Node, target: Any, args: tuple[Any, ...], kwargs: Any = None) -> Node:
        """A new node that gives the pairs of this one, or its own value if that is real."""
        value = _traced(node)
        value = tree_map_only(torch.Tensor, _memory_of, value) if _is_complex(value) else value
        return self._add(target, args, value, kwargs)

    def _replace(self, node: Node, new: Node) -> None:
        value = _traced(node)
        if not isinstance(value, torch.Tensor):  # its items follow
            self._pairs[node] = new
            self._made.add(node)
            return
        if value.is_complex():
            pairs = new
            new = self._add(
                aten.view_as_complex.default, (pairs,), value.conj() if value.is_conj() else value
            )
            new = self._add(aten._conj.default, (new,), value) if value.is_conj() else new
            self._pairs[new] = pairs
        node.replace_all_uses_with(new)
        self._graph.erase_node(node)

    def _pairs_of(self, node: Node) -> Node:
        """Those of a lazily conjugated tensor have the other sign in their imaginary parts."""
        if node not in self._pairs:
            value = _traced(node)
            plain = (
                self._add(aten._conj.default, (node,), value.conj()) if value.is_conj() else node
            )
            self._pairs[node] = self._like(node, aten.view_as_real.default, (plain,))
        return self._pairs[node]

    def _values_of(self, node: Node, dtype: torch.dtype | None = None) -> Node:
        """Pairs that hold the tensor's values, converted to a complex `dtype` if one is given."""
        value = _traced(node)
        pairs = self._pairs_of(node) if value.is_complex() else node
        if value.is_conj():
            conjugated = _memory_of(torch.empty_like(value))
            pairs = self._add(on_pairs(aten._conj_physical.default, (0,)), (pairs,), conjugated)
        if dtype not in (None, value.dtype):
            convert = on_pairs(aten._to_copy.default, (0,) if value.is_complex() else ())
            converted = _memory_of(torch.empty_like(value, dtype=dtype))
            pairs = self._add(convert, (pairs,), converted, {"dtype": dtype})
        return pairs

    def _computed(self, node: Node) -> Node:
        def given(argument: Any) -> Any:
            if isinstance(argument, complex):
                return Number(argument.real, argument.imag)
            return self._values_of(argument) if _is_complex(_traced(argument)) else argument

        positions = tuple(i for i, x in enumerate(node.args) if _is_complex(_traced(x)))
        target = on_pairs(node.target, positions)
        return self._like(node, target, tuple(map(given, node.args)), node.kwargs)

    def _moved(self, node: Node) -> Node | None:
        target, arguments = _spelled_out(node)
        data = [x for name in _DATA for x in tree_leaves(arguments.get(name, []))]
        results = tree_leaves(_traced(node))
        if not (data and _is_complex(results)) or arguments.get("value", 0) != 0:
            return None
        rank = _traced(data[0]).dim()
        axes = rank + (target in _ADDING_AN_AXIS)
        if isinstance(arguments.get("alpha"), complex) or (
            target is aten.cat.default and any(_traced(x).dim() != rank for x in data)
        ):
            return None
        for name in ("dim", "dim0", "dim1", "dims"):
            if name in arguments and axes == 0:
                return None
            if name in arguments:
                arguments[name] = tree_map_only(int, lambda dim: dim % axes, arguments[name])
        if (change := _MOVES[target]) is not None:
            change(arguments, rank)

        def pairs(x: Node) -> Node:
            is_view = target.is_view or target is aten._unsafe_view.default
            return self._pairs_of(x) if is_view else self._values_of(x, results[0].dtype)

        if not target.is_view and results[0].is_conj():
            return None
        for name in arguments.keys() & _DATA:
            arguments[name] = torch.fx.map_arg(arguments[name], pairs)
        parameters = target._schema.arguments
        args = tuple(arguments[x.name] for x in parameters if not x.kwarg_only)
        return self._like(
            node, target, args, {x.name: arguments[x.name] for x in parameters if x.kwarg_only}
        )


def _conjugate_numbers(graph: Graph) -> None:
    """The gradient of `z * 2j` is traced with a conjugated view of the number itself."""
    for node in graph.find_nodes(op="call_function", target=aten._conj.default):
        if isinstance(number := node.args[0], complex):
            for user in list(node.users):
                user.args = tuple(number.conjugate() if x is node else x for x in user.args)
            graph.erase_node(node)


def rewrite_as_pairs(graph: Graph, device: torch.device) -> None:
    _conjugate_numbers(graph)
    _Rewriter(graph, device).run()
