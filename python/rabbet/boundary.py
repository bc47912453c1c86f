"""Views that a plan cannot take, of a graph's inputs or among its results.

A value of Rabbet's graph has one dtype, and does not know where in its storage an input starts. So
views with another dtype or an offset in that storage are taken outside the plan: of the arguments
before it runs, and of its results afterwards. They copy nothing, and keep every bit.
"""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, GraphModule, Node

from rabbet._native import Report, Runner
from rabbet.lowering import is_view
from rabbet.sizes import Symbolic

aten = torch.ops.aten

_REINTERPRETATIONS = (aten.view.dtype, aten.view_as_real.default, aten.view_as_complex.default)


def _base(node: Node) -> Node | None:
    """What the node is a view of."""
    producer = node.all_input_nodes[0] if node.target is operator.getitem else node
    is_a_view = is_view(producer) or getattr(producer.target, "is_view", False)
    return node.all_input_nodes[0] if is_a_view else None


def _chain(node: Node) -> list[Node]:
    """The node that owns the memory, and then each view on the way to this one."""
    chain = [node]
    while (base := _base(chain[-1])) is not None:
        chain.append(base)
    return chain[::-1]


def _is_update(node: Node) -> bool:
    return node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder"


def _counts_from_storage(node: Node) -> bool:
    """Whether it reads an input at an offset in its storage, which no update can then reach."""
    return (
        node.target in (aten.as_strided.default, aten.as_strided_copy.default)
        and len(node.args) > 3
        and node.args[3] is not None
        and _chain(node.all_input_nodes[0])[0].op == "placeholder"
        and not node.graph.find_nodes(op="call_function", target=aten.copy_.default, sort=False)
    )


def _is_boundary_view(node: Node) -> bool:
    return node.target in _REINTERPRETATIONS or _counts_from_storage(node)


def has_boundary_views(graph: Graph) -> bool:
    return any(map(_is_boundary_view, graph.nodes))


def _separate_views_from_copies(graph: Graph) -> None:
    copies = graph.find_nodes(op="call_function", target=aten.as_strided_copy.default)
    for node in filter(_counts_from_storage, copies):
        with graph.inserting_before(node):
            view = graph.call_function(aten.as_strided.default, node.args)
        traced = torch.fx.map_arg(node.args, lambda operand: operand.meta["val"])
        with enable_python_dispatcher(), torch.no_grad():
            view.meta = {**node.meta, "val": aten.as_strided.default(*traced)}
        node.target, node.args = aten.clone.default, (view,)
        node.kwargs = {"memory_format": torch.contiguous_format}


def _drop_unused_views(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and _base(node) is not None:
            graph.erase_node(node)


def _merge_views_of_views(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.view.dtype):
        operand = node.all_input_nodes[0]
        source = operand.all_input_nodes[0] if operand.target is aten.view.dtype else operand
        if source.meta["val"].dtype == node.meta["val"].dtype:
            node.target, node.args, node.kwargs = aten.alias.default, (source,), {}
        else:
            node.replace_input_with(operand, source)
    _drop_unused_views(graph)


def _update_through_view(update: Node) -> None:
    """Makes `x.copy_(y.view(x.dtype))` write y to the opposite view of x, if x is read only so."""
    if len(update.all_input_nodes) != 2:
        return
    destination, source = update.all_input_nodes
    if source.target not in _REINTERPRETATIONS:
        return
    old, new, written = (x.meta["val"] for x in (destination, source, source.all_input_nodes[0]))
    views = [
        user
        for user in destination.users
        if user is not update and user.op != "output" and user.target is not aten.sym_size.int
    ]
    if not (
        views
        and old.dtype == new.dtype
        and str(old.shape) == str(new.shape)
        and all(user.op == "output" for user in update.users)
        and all(x.target in _REINTERPRETATIONS for x in views)
        and all(x.meta["val"].dtype == written.dtype for x in views)
        and all(x.target is views[0].target for x in views)
        and views[0].meta["val"].dim() == written.dim()
    ):
        return
    first = min(views)
    for view in views:
        if view is not first:
            view.replace_all_uses_with(first)
    update.replace_all_uses_with(destination)
    update.args = (first, source.all_input_nodes[0])
    update.meta["val"] = first.meta["val"]


def _view_as_real(z: torch.Tensor) -> torch.Tensor:
    """Autograd may hand over a lazily conjugated gradient where a plain one was traced."""
    return torch.view_as_real(z.resolve_conj())


def _function(
    module: GraphModule,
    inputs: Iterable[Node],
    nodes: set[Node],
    results: Sequence[Any],
    detach: bool,
) -> Callable[..., list[Any]]:
    """Runs `nodes` in PyTorch. Autograd lets nobody write to a result that it knows is a view."""
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in sorted(nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
        if node.target is aten.view_as_real.default:
            copies[node].target = _view_as_real

    def result(node: Node) -> Node:
        is_tracked = detach and node in nodes
        return graph.call_method("detach", (copies[node],)) if is_tracked else copies[node]

    graph.output(torch.fx.map_arg(list(results), result))
    function: Callable[..., list[Any]] = GraphModule(module, graph).forward
    return function


def _cut_results(module: GraphModule) -> Callable[..., list[Any]] | None:
    """Makes the graph return the memory that its reinterpreted results lie in."""
    output = module.graph.output_node()
    results: Any = output.args[0]
    after: set[Node] = set()
    for result in output.all_input_nodes:
        chain = _chain(result)
        starts = [i for i, view in enumerate(chain) if _is_boundary_view(view)]
        after.update(chain[starts[0] :] if starts else [])
    if not after:
        return None
    read = (x for node in (output, *sorted(after)) for x in node.all_input_nodes)
    inputs = list(dict.fromkeys(x for x in read if x not in after))
    function = _function(module, inputs, after, results, detach=True)
    output.args = (inputs,)
    return function


def _known_at_start(graph: Graph) -> set[Node]:
    """The views and numbers that follow from constants and from inputs that stay as they are."""
    updated = {node.all_input_nodes[0] for node in graph.nodes if _is_update(node)}
    known: set[Node] = set()
    for node in graph.nodes:
        is_arithmetic = not isinstance(node.target, torch._ops.OperatorBase)
        is_size = is_arithmetic or node.target is aten.sym_size.int
        is_number = is_size and isinstance(node.meta.get("val"), Symbolic)
        if node.op in ("placeholder", "get_attr"):
            known.update({node} - updated)
        elif (is_number or _base(node) is not None) and known.issuperset(node.all_input_nodes):
            known.add(node)
    return known


def _cut_arguments(module: GraphModule) -> Callable[..., list[Any]] | None:
    """Makes reinterpreted inputs further arguments of the graph."""
    graph = module.graph
    known = _known_at_start(graph)
    views = [node for node in graph.nodes if node in known and _is_boundary_view(node)]
    if not views:
        return None
    before: set[Node] = set()
    pending = list(views)
    while pending:
        if (node := pending.pop()).op != "placeholder" and node not in before:
            before.add(node)
            pending += node.all_input_nodes
    arguments = graph.find_nodes(op="placeholder")
    function = _function(module, arguments, before, views, detach=False)
    first_step = next(node for node in graph.nodes if node.op != "placeholder")
    for view in views:
        with graph.inserting_before(first_step):
            argument = graph.placeholder(f"viewed_{view.name}")
        argument.meta["val"] = view.meta["val"]
        view.replace_all_uses_with(argument)
    return function


@dataclasses.dataclass(frozen=True)
class Boundary:
    before: Callable[..., list[Any]] | None  # gives the further arguments
    after: Callable[..., list[Any]] | None  # gives the results


def cut_at_boundary(module: GraphModule) -> Boundary:
    """Takes the views out of the module's graph."""
    graph = module.graph
    _separate_views_from_copies(graph)
    _merge_views_of_views(graph)
    after = _cut_results(module)
    _drop_unused_views(graph)
    for update in list(filter(_is_update, graph.nodes)):
        _update_through_view(update)
    _drop_unused_views(graph)
    before = _cut_arguments(module)
    _drop_unused_views(graph)
    return Boundary(before, after)


class ViewingRunner:
    """A runner, with the views that were cut from its graph around it."""

    def __init__(self, runner: Runner, boundary: Boundary) -> None:
        self._runner = runner
        self._before = boundary.before
        self._after = boundary.after

    def __call__(self, arguments: list[Any]) -> list[Any]:
        if self._before is not None:
            arguments += self._before(*arguments)
        results = self._runner(arguments)
        return results if self._after is None else self._after(*results)

    def explain(self, arguments: list[Any], lend_device: bool) -> tuple[Report, bool]:
        further = [] if self._before is None else self._before(*arguments)
        return self._runner.explain([*arguments, *further], lend_device)
