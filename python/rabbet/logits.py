"""A loss's logits and their weight's gradient, which set a language model's peak of memory."""

import dataclasses

import torch
from torch._functorch.partitioners import _size_of
from torch.fx import Graph, GraphModule, Node

from rabbet.host_call import has_effects, is_heavy
from rabbet.lowering import is_pointwise_or_cast, is_view
from rabbet.lowering.products import PLAIN_PRODUCTS
from rabbet.saved_values import recompute

aten = torch.ops.aten

_SHIFTS = (aten.amax.default, aten.max.dim, aten.logsumexp.default)  # that a softmax starts with
_LAYER_TEMPORARIES = 3  # as large as its largest saved value, as in a gated block


@dataclasses.dataclass(frozen=True)
class Logits:
    """A product, and all that the forward pass makes of it element by element."""

    product: Node
    values: list[Node]
    is_returned: bool

    @property
    def columns(self) -> int:
        return int(self.product.meta["val"].size(-1))

    def leave_unsaved(self) -> None:
        for node in self.values:
            recompute(node)

    def budget_without(self, budget: float, others: list[Node]) -> float:
        """The share of the other saved values that fits the budget, which counted the logits."""
        rest = sum(_size_of(node) for node in others if node.op != "placeholder")
        return min(1.0, budget * (rest + _size_of(self.product)) / rest) if rest else 1.0

    def delay_weight_gradient(self, backward: GraphModule) -> None:
        """At the start of the backward pass, the weight's gradient meets all that is saved. After
        the layers it meets only their gradients, but keeps the logits until then."""
        graph = backward.graph
        products = graph.find_nodes(op="call_function", target=aten.mm.default)
        found = [node for node in products if self._has_columns(node) and not _is_forward(node)]
        delayed = _descendants(found[0]) if len(found) == 1 else []
        if not delayed or not all(map(_can_wait, delayed[1:])):
            return
        inputs = graph.find_nodes(op="placeholder")
        saved = [x for x in inputs if not x.name.startswith(("primals", "tangents"))]
        sizes, gradients = (
            [_size_of(node) for node in nodes if _is_tensor(node) and not self._has_columns(node)]
            for nodes in (saved, graph.output_node().all_input_nodes)
        )
        working = _LAYER_TEMPORARIES * max(sizes, default=0)
        if sum(gradients) < sum(sizes) and working < _size_of(found[0]):
            end = _end_of_layers(graph, max(products))
            for node in [node for node in _with_own_terms(delayed) if node < end]:
                end.prepend(node)
            backward.recompile()

    def _has_columns(self, node: Node) -> bool:
        shape = node.meta["val"].shape if _is_tensor(node) else ()
        is_exponentials = node.meta.get("holds_logits", False)
        return is_exponentials or any(isinstance(n, int) and n == self.columns for n in shape)


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _can_wait(node: Node) -> bool:
    return node.op == "output" or not (is_heavy(node) or has_effects(node.target))


def _descendants(node: Node) -> list[Node]:
    """With the node itself, in the graph's order."""
    found, pending = {node}, [node]
    while pending:
        users = pending.pop().users.keys() - found
        found |= users
        pending += users
    return sorted(found)


def _end_of_layers(graph: Graph, last_product: Node) -> Node:
    """No read may move past a write, and the embeddings' gradients are as large as the weight's."""

    def is_end(node: Node) -> bool:
        is_embedding = node.target is aten.embedding_dense_backward.default and node > last_product
        return is_embedding or node.target is aten.copy_.default or node.op == "output"

    end: Node = next(filter(is_end, graph.nodes))
    return end


def _with_own_terms(delayed: list[Node]) -> list[Node]:
    """With the rest of the first node's formula, such as the targets' terms."""
    product, found = delayed[0], set(delayed)
    for node in reversed(product.graph.nodes):
        is_of_formula = node.meta.get("seq_nr") == product.meta.get("seq_nr")
        if is_of_formula and _can_wait(node) and node.users.keys() <= found:
            found.add(node)
    return sorted(found)


def _is_forward(node: Node) -> bool:
    return node.op == "call_function" and node.meta.get("partitioner_tag") == "is_forward"


def _elementwise_results(product: Node) -> list[Node]:
    columns = product.meta["val"].size(-1)

    def keeps_rows(node: Node) -> bool:
        value = node.meta.get("val")
        passes = is_pointwise_or_cast(node) or is_view(node)
        length = value.size(-1) if isinstance(value, torch.Tensor) and value.dim() else None
        return _is_forward(node) and passes and isinstance(length, int) and length == columns

    found, pending = {product: None}, [product]
    while pending:
        users = [user for user in pending.pop().users if user not in found and keeps_rows(user)]
        found.update(dict.fromkeys(users))
        pending += users
    return list(found)


def find_logits(joint: Graph) -> Logits | None:
    """The forward pass's largest product, if a softmax takes it."""
    products = [node for node in joint.nodes if node.target in PLAIN_PRODUCTS and _is_forward(node)]
    product = max(products, key=_size_of, default=None)
    if product is None or not isinstance(product.meta["val"].size(-1), int):
        return None
    values = _elementwise_results(product)
    readers = [user for node in values for user in node.users]
    is_returned = any(reader.op == "output" for reader in readers)
    has_softmax = any(reader.target in _SHIFTS for reader in readers)
    return Logits(product, values, is_returned) if has_softmax else None
