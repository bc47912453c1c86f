"""Branches and loops: the host steers, and each body is a compiled graph of its own."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import torch
from torch._guards import detect_fake_mode
from torch._higher_order_ops.associative_scan import generic_associative_scan
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils._pytree import tree_leaves

from rabbet.device import Device, may_overlap
from rabbet.host_call import name_of, writes_to_operands
from rabbet.inlining import inline, module_of
from rabbet.lowering import Declined, may_lower
from rabbet.node_writing import trace, tracing_settings
from rabbet.traced_arguments import example_layout, example_number

_Values = Sequence[Any]
_Run = Callable[[list[Any]], _Values]


def copy_of(module: GraphModule) -> GraphModule:
    """One whose graph can be changed. It shares the attributes, and its results are a flat list."""
    graph = Graph()
    results = graph.graph_copy(module.graph, {})
    graph.output(list(results) if isinstance(results, list | tuple) else [results])
    return GraphModule(module, graph)


def _traced_arguments(module: GraphModule) -> list[Any]:
    return [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]


# What the host runs. Each takes the compiled bodies, and then the node's other arguments.


def _cond(if_true: _Run, if_false: _Run, condition: Any, operands: _Values) -> _Values:
    return (if_true if condition else if_false)(list(operands))


def _iterations(condition: _Run, body: _Run, carried: _Values, fixed: _Values) -> Iterator[_Values]:
    while condition([*carried, *fixed])[0]:
        carried = body([*carried, *fixed])
        yield carried


def _while_loop(condition: _Run, body: _Run, carried: _Values, fixed: _Values) -> _Values:
    last = carried
    for values in _iterations(condition, body, carried, fixed):
        last = values
    return last


def _stacked(rows: Sequence[_Values]) -> list[Any]:
    columns = zip(*rows, strict=True)
    return [torch.stack(items) if torch.is_tensor(items[0]) else items[0] for items in columns]


def _recording_while_loop(condition: _Run, body: _Run, carried: _Values, fixed: _Values) -> _Values:
    """Gives what each iteration left, for the backward pass, or else the values at the start."""
    return _stacked(list(_iterations(condition, body, carried, fixed)) or [carried])


def _scan(body: _Run, carried: _Values, sequences: _Values, fixed: _Values) -> _Values:
    rows, count = [], len(carried)
    for slices in zip(*(x.unbind() for x in sequences), strict=True):
        results = body([*carried, *slices, *fixed])
        carried = results[:count]
        rows.append(results[count:])
    return [*carried, *_stacked(rows)]


def _map(body: _Run, sequences: _Values, fixed: _Values) -> _Values:
    return _scan(body, (), sequences, fixed)


_STEERING: dict[str, Callable[..., _Values]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "while_loop_stack_output": _recording_while_loop,
    "scan": _scan,
    "map_impl": _map,
}


def _steer(steering: Callable[..., _Values], bodies: list[_Run], *args: Any) -> _Values:
    args = tuple(x for x in args if not isinstance(x, GraphModule))
    results = steering(*bodies, *args)
    # The plan reuses its operands' memory, so what a body only passed on is copied.
    operands = (
        x for group in args for x in (group if isinstance(group, list | tuple) else [group])
    )
    storages = {x.untyped_storage()._cdata for x in operands if _is_dense(x)}
    return [
        x.clone() if _is_dense(x) and x.untyped_storage()._cdata in storages else x for x in results
    ]


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _changing_count(node: Node) -> int:
    """How many of a body's first arguments differ from one iteration to the next."""
    groups: Any = [x for x in node.args if module_of(x) is None]
    return 0 if name_of(node.target) == "cond" else sum(map(len, groups[:-1]))


def _for_any_iteration(module: GraphModule, changing: int) -> GraphModule:
    """A copy of a body, which was traced with the first iteration's arguments."""
    if any(writes_to_operands(node.target) for node in module.graph.nodes):
        raise Declined("it writes in place")
    module = copy_of(module)
    traced = _traced_arguments(module)
    for x in traced[:changing]:
        if isinstance(x, int | torch.SymInt) and not free_unbacked_symbols(x):
            raise Declined("it was traced with the first value of a number that changes")
    # Such as the gradient of a sum, which is one number until the first iteration has run.
    expanded = [
        i
        for i, x in enumerate(traced[:changing])
        if _is_dense(x) and may_overlap(*example_layout(x))
    ]
    if expanded:
        mode = detect_fake_mode(traced)
        with tracing_settings():
            for position in expanded:
                traced[position] = traced[position].new_empty(traced[position].shape)
            try:
                FakeTensorProp(module, mode).propagate_dont_convert_inputs(*traced)
            except RuntimeError as error:
                raise Declined(
                    "it was traced for an expanded tensor, and holds for no other"
                ) from error
    return module


def _unroll_associative_scan(module: GraphModule, node: Node) -> None:
    """Puts the tree of combinations that eager runs in the node's place."""
    body, sequences, fixed = module_of(node.args[0]), *map(tree_leaves, node.args[1:])
    operands = [*sequences, *fixed]
    traced = [x.meta["val"] if isinstance(x, Node) else x for x in operands]
    if free_symbols(traced[0].shape[0]):
        raise Declined("the length of the scan changes from call to call")

    def tree(*values: Any) -> list[torch.Tensor]:
        count = len(sequences)
        results = generic_associative_scan(
            body, list(values[:count]), additional_inputs=values[count:]
        )
        return [result.clone(memory_format=torch.contiguous_format) for result in results]

    mode = detect_fake_mode(traced)
    assert mode is not None
    try:
        unrolled = trace(tree, traced, mode)
    except RuntimeError as error:
        raise Declined("it does not take whole slices of the sequence") from error
    inline(module, node, unrolled, operands)


class _Compiled(Protocol):
    @property
    def runner(self) -> _Run: ...


_Body = TypeVar("_Body", bound=_Compiled)


def has_bodies(graph: Graph) -> bool:
    return any(module_of(node) is not None for node in graph.find_nodes(op="get_attr"))


def compile_bodies(
    module: GraphModule, compile_body: Callable[[GraphModule], _Body], strict: bool
) -> list[_Body]:
    """Gives each branch and loop the function that steers it, as `meta["control_flow"]`."""
    compiled: list[_Body] = []
    for node in list(module.graph.nodes):
        name = name_of(node.target)
        modules = [body for body in map(module_of, tree_leaves(node.args)) if body is not None]
        # `control_deps` leaves the whole graph to PyTorch.
        if not modules or name == "control_deps" or may_lower(node.target):
            continue
        try:
            if name == "associative_scan":
                _unroll_associative_scan(module, node)
                continue
            if name not in _STEERING or any(node.kwargs.values()):
                raise Declined("Rabbet does not compile this higher-order operation")
            if name in ("scan", "map_impl") and _may_be_empty(node.args[-2]):
                raise Declined("it may have no iterations")
            copies = [_for_any_iteration(body, _changing_count(node)) for body in modules]
            bodies = [compile_body(copy) for copy in copies]
        except Declined as reason:
            node.meta["host_reason"] = f"its body runs uncompiled: {reason}"
            if not strict:  # the plan refuses the call otherwise
                Device.warn(f"the body of {name} runs uncompiled: {reason}")
            continue
        compiled += bodies
        node.kwargs = {}
        node.meta["host_reason"] = "the host steers it, and its bodies are compiled"
        runs = [body.runner for body in bodies]
        node.meta["control_flow"] = functools.partial(_steer, _STEERING[name], runs)
    return compiled


def _may_be_empty(sequences: Any) -> bool:
    """A length that varies between calls is at least 2, unless it depends on data."""
    lengths = [x.meta["val"].shape[0] for x in sequences]
    return not lengths or any(free_unbacked_symbols(n) or example_number(n) == 0 for n in lengths)
