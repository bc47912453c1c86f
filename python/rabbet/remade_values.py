"""Saved values that a kernel of the backward pass can make again from what it reads anyway.

PyTorch's partitioner saves whatever a product of the backward pass reads, as making that again
would cost Inductor a pass. But the product that gives the gradient of an activation loads its
operand for the epilogue, and need only store the result too. So does the loop kernel of a norm's
gradient. The weight's gradient, which reads that result, then comes after it.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator

import torch
from torch._functorch.partitioners import NodeInfo, _size_of
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.passes.tools_common import stable_topological_sort
from torch.utils.checkpoint import CheckpointPolicy

from rabbet.host_call import is_heavy
from rabbet.lowering import is_pointwise_or_cast, is_view, may_lower, root_of
from rabbet.lowering.dropout import kept_elements
from rabbet.lowering.normalization import normalized
from rabbet.lowering.products import in_epilogue_of
from rabbet.saved_values import Cut

aten = torch.ops.aten

_NORMS = (aten.native_layer_norm.default, aten._fused_rms_norm.default)
_NORM_GRADIENTS = (aten.native_layer_norm_backward.default, aten._fused_rms_norm_backward.default)
_LONGEST_FORMULA = 32  # in nodes


def _is_pointwise(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_random = torch.Tag.nondeterministic_seeded in tags
    return is_pointwise_or_cast(node) and not is_random and may_lower(node.target)


def _norm_of(node: Node) -> Node | None:
    """The norm whose first result this is."""
    is_first = node.target is operator.getitem and node.args[1] == 0
    source = node.all_input_nodes[0] if is_first else None
    return source if source is not None and source.target in _NORMS else None


def _can_be_step(node: Node) -> bool:
    is_norm = node.target in _NORMS or _norm_of(node) is not None
    return is_norm or is_view(node) or _is_pointwise(node)


def _must_be_saved(node: Node) -> bool:
    return node.meta.get("recompute") is CheckpointPolicy.MUST_SAVE


def _elements(node: Node) -> int:
    value = node.meta.get("val")
    return _size_of(node) // value.itemsize if isinstance(value, torch.Tensor) else 0


def _readers(node: Node) -> Iterator[Node]:
    """The nodes that read its elements, through any views."""
    for user in node.users:
        yield from _readers(user) if is_view(user) else (user,)


def _is_weight_gradient(node: Node) -> bool:
    """Whether it is a product that no other waits for."""
    later, pending = set[Node](), [node]
    while pending:
        for user in pending.pop().users.keys() - later:
            if is_heavy(user):
                return False
            later.add(user)
            pending.append(user)
    return node.target is aten.mm.default


def _has_rows_of(node: Node, other: Node) -> bool:
    """Whether both have as many rows, and as long ones."""
    a, b = ([x.meta["val"].numel(), *x.meta["val"].shape[-1:]] for x in (node, other))
    return len(a) == len(b) and statically_known_true(sym_eq(a, b))


def _is_statistic(node: Node, value: Node) -> bool:
    """Whether it has one element for each of the value's rows."""
    own, whole = node.meta.get("val"), value.meta["val"]
    return (
        isinstance(own, torch.Tensor)
        and own.dim() == whole.dim() > 1
        and statically_known_true(sym_eq([*own.shape], [*whole.shape[:-1], 1]))
    )


def _gradient_products(value: Node, weight_gradients: set[Node]) -> Iterator[Node]:
    """The products of the same incoming gradients with the weights."""
    operands = {root_of(x) for product in weight_gradients for x in product.all_input_nodes}
    for reader in {reader for x in operands - {value} for reader in _readers(x)} - weight_gradients:
        if reader.target is aten.mm.default and _has_rows_of(reader, value):
            yield reader


def _reuse_statistics(joint: Graph, backward: Graph) -> None:
    """A norm that the backward pass makes again takes its saved statistics, if they are precise."""
    saved = {node.name: node for node in backward.find_nodes(op="placeholder")}
    originals = {node.name: node for node in joint.nodes if node.target in _NORMS}
    for result in list(backward.nodes):
        norm = _norm_of(result)
        if norm is None or norm.name not in originals or len(norm.users) > 1:
            continue
        others = {x.args[1]: saved.get(x.name) for x in originals[norm.name].users}
        statistics = [others.get(i) for i in range(1, len(norm.meta["val"]))]
        if all(x is not None and x.meta["val"].itemsize >= 4 for x in statistics):
            x, _, weight, *rest = norm.args
            mean, bias = (statistics[0], rest[0]) if len(statistics) == 2 else (None, None)
            result.target, result.args = normalized, (x, mean, statistics[-1], weight, bias)
            backward.erase_node(norm)


@dataclasses.dataclass(frozen=True)
class _Epilogue:
    """A value that a product's kernel is to make. These are names, which both graphs share."""

    value: str
    product: str
    steps: set[str]
    loads: set[str]  # the sources that are as large as the value; none for a norm's loop kernel
    is_activation: bool  # its gradient is pointwise too, so all of that fits the epilogue


def _ancestors(node: Node) -> set[Node]:
    found, pending = {node}, [node]
    while pending:
        operands = set(pending.pop().all_input_nodes) - found
        found |= operands
        pending += operands
    return found


def _place(graph: Graph, nodes: dict[str, Node], epilogue: _Epilogue) -> None:
    """Gives the value's readers a copy of its formula that follows the product. What two results
    share and does not follow it would be stored by a kernel of its own."""
    value, product = nodes.get(epilogue.value), nodes.get(epilogue.product)
    if value is None or product is None or value.op == "placeholder":
        return  # it has to be saved after all

    @functools.cache
    def copy(node: Node) -> Node:
        if node.name in epilogue.loads:
            loaded = graph.call_function(in_epilogue_of, (node, product))
            loaded.meta = {**product.meta, "val": node.meta["val"]}
            if epilogue.is_activation:
                earlier = {*_ancestors(product), loaded, graph.output_node()}
                node.replace_all_uses_with(loaded, lambda user: user not in earlier)
            return loaded
        is_step = node.name in epilogue.steps and node.op != "placeholder"
        return graph.node_copy(node, copy) if is_step else node

    with graph.inserting_before(product.next):
        value.replace_all_uses_with(copy(value))
    for step in sorted((nodes[name] for name in epilogue.steps & nodes.keys()), reverse=True):
        if not step.users and step.op != "placeholder":
            graph.erase_node(nodes.pop(step.name))


class Remaker:
    """Takes values off the partitioner's list, and then places their formulas."""

    def __init__(self, joint: Graph, info: NodeInfo, saved: list[Node]) -> None:
        self.saved = dict.fromkeys(saved)
        self._joint = joint
        self._info = info
        self._runs = set(Cut(joint, info, saved).backward_nodes())
        self._epilogues: list[_Epilogue] = []
        views: dict[Node, list[Node]] = {}
        for node in filter(_elements, saved):
            views.setdefault(root_of(node), []).append(node)
        for value in sorted(views):
            self._try_to_remake(value, views[value])

    def _meets_gradient(self, node: Node) -> bool:
        """Whether the backward pass reads it element by element, together with a gradient."""
        seen, pending = set[Node](), [node]
        while pending:
            for user in (pending.pop().users.keys() & self._runs) - seen:
                seen.add(user)
                if user not in self._info.required_bw_nodes:
                    pending += [user] if _can_be_step(user) else []
                elif _is_pointwise(user) or user.target in _NORM_GRADIENTS:
                    return True
        return False

    def _formula(self, value: Node) -> tuple[set[Node], set[Node]] | None:
        """The steps that make the value, and their sources: saved values, parameters, and small
        values that the backward pass has anyway."""
        steps, sources, pending = set[Node](), set[Node](), [value]
        while pending:
            node = pending.pop()
            is_parameter = node in self._info.static_lifetime_input_nodes
            is_at_hand = node in self._runs and _elements(node) < _elements(value)
            if node is not value and (node in self.saved or is_parameter or is_at_hand):
                sources.add(node)
            elif _must_be_saved(node) or len(steps) > _LONGEST_FORMULA:
                return None
            elif node.target is kept_elements:
                steps.add(node)
                sources.update(node.all_input_nodes)  # a key and sizes, which take no room
            elif not _can_be_step(node):
                return None
            elif node not in steps:
                steps.add(node)
                pending += node.all_input_nodes
        return steps, sources

    def _find_epilogue(self, value: Node, steps: set[Node], sources: set[Node]) -> bool:
        """Whether a product's kernel can make the value, in time for all that read it."""
        large = [x for x in sorted(sources) if _elements(x) >= _elements(value)]
        readers = self._runs.intersection(_readers(value))
        if not (large and all(map(_is_weight_gradient, readers))):
            return False
        products = self._runs.intersection(_gradient_products(value, readers))
        fits = all(_has_rows_of(x, value) and self._meets_gradient(x) for x in large)
        if not (products and fits):
            return False
        is_activation = len(large) == len(sources) and all(is_heavy(root_of(x)) for x in large)
        is_norm = any(_is_statistic(x, value) or x.target in _NORMS for x in steps | sources)
        names, loads = ({x.name for x in nodes} for nodes in (steps, [] if is_norm else large))
        # Of several, the first is the one whose epilogue adds them up.
        self._epilogues.append(
            _Epilogue(value.name, min(products).name, names, loads, is_activation)
        )
        return True

    def _try_to_remake(self, value: Node, views: list[Node]) -> None:
        """`views` are those of the value that are saved."""
        is_returned = any(reader.op == "output" for reader in _readers(value))
        is_needed = value.op != "call_function" or is_returned or any(map(_must_be_saved, views))
        if is_needed or (formula := self._formula(value)) is None:
            return
        steps, sources = formula
        if value.target is not kept_elements and not self._find_epilogue(value, steps, sources):
            return
        for view in views:
            del self.saved[view]
            while view is not value:
                steps.add(view)
                view, *sizes = view.all_input_nodes
                sources.update(sizes)
        self._runs |= steps
        self.saved.update(dict.fromkeys(sorted(sources - self._runs)))

    def place_formulas(self, backward: GraphModule) -> None:
        graph = backward.graph
        _reuse_statistics(self._joint, graph)
        nodes = {node.name: node for node in graph.nodes}
        for epilogue in reversed(self._epilogues):  # a value may be a step towards a later one
            _place(graph, nodes, epilogue)
        if self._epilogues:
            stable_topological_sort(backward)
        backward.recompile()
