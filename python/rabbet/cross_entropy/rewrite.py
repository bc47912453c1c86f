"""Saves the logits' exponentials, so that each gradient is a plain product with them.

But for one element in each row, the logits' gradient is those exponentials, times the derivative of
whatever led to the softmax, times a factor for the row.
"""

import functools

import torch
from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from rabbet.cross_entropy.exponentials import Saved, forward_pass
from rabbet.cross_entropy.gradient import Gradient, factored, read_by, with_term
from rabbet.cross_entropy.pattern import CrossEntropy, Joins, Unmatched, is_repeatable, match
from rabbet.lowering.optional_gradients import if_given
from rabbet.lowering.rare_scaling import scale_rarely
from rabbet.node_writing import add_node, add_traced, add_with_layout_of
from rabbet.saved_values import recompute

aten = torch.ops.aten

_CONVERT = torch.ops.prims.convert_element_type.default
_FEWEST_COLUMNS = 1024


def _keep_in_backward(node: Node) -> None:
    """The partitioner might run forwards what needs no tangent."""
    node.meta["partitioner_tag"] = "must_be_in_backward"


def _own_gradient_of_logits(found: CrossEntropy) -> Node:
    """The gradient of returned logits, taken back to the product. Since it is seldom given, what it
    needs of the forward pass is computed again and not saved."""
    ((join, of_loss),) = found.backward.joins.items()
    (added,) = (x for x in join.all_input_nodes if x is not of_loss)
    graph, repeated = join.graph, set(filter(is_repeatable, found.made_of_logits()))

    @functools.cache
    def copy(node: Node) -> Node:
        if node is join:
            return add_with_layout_of(join, copy(added))
        if node not in repeated:
            return node
        result = graph.node_copy(node, copy)
        if node.meta.get("partitioner_tag") == "is_forward":
            _keep_in_backward(result)
            recompute(result)
        return result

    with graph.inserting_before(found.readers[0]):
        return copy(found.backward.end)


def _replace_logits(found: CrossEntropy, logits: Node) -> None:
    """What precedes the loss is copied, since the loss's operands may ask for its sizes."""
    loss, copies = found.loss, {found.product: logits}
    with loss.graph.inserting_before(loss):
        for node in found.made_of_logits()[1:]:
            if node < logits:
                copies[node] = loss.graph.node_copy(node, lambda x: copies.get(x, x))
    for node, copy in copies.items():
        node.replace_all_uses_with(copy, lambda user: user > loss)


def _replace_forward(found: CrossEntropy) -> tuple[Node, Saved]:
    product, loss, graph = found.product, found.loss, found.product.graph
    with graph.inserting_before(loss):
        results = add_traced(product, functools.partial(forward_pass, found), found.operands)
        logits, unscaled, factors, differ, picked, row_sums, *rest = results
        saved = Saved(*rest)
        saved.scale.meta["recompute"] = CheckpointPolicy.MUST_SAVE  # it hangs on a sum's last bits
        stored = add_node(product, scale_rarely, unscaled, factors, differ)
        stored.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        stored.meta["holds_logits"] = True
        dtype = loss.all_input_nodes[0].meta["val"].dtype
        loss.update_arg(0, add_node(product, _CONVERT, picked, dtype))
    if found.keeps_logits:
        _replace_logits(found, logits)
    for node in found.row_sums:
        shape = [-1, *node.meta["val"].shape[1:]]
        with graph.inserting_before(node):
            reshaped = add_node(node, aten.view.default, row_sums, shape)
            rounded = add_node(node, _CONVERT, reshaped, node.meta["val"].dtype)
        node.replace_all_uses_with(rounded)
    return stored, saved


def _add_gradient(found: CrossEntropy, stored: Node, saved: Saved, term: Node | None) -> Gradient:
    first = found.readers[0]
    slopes = [x for x in (found.picked_slope, found.uniform_slope) if x is not None]
    operands = [stored, *saved, *slopes, *found.backward.sizes]
    with first.graph.inserting_before(first):
        function = functools.partial(factored, found, stored, saved)
        gradient = Gradient(*add_traced(first, function, operands))
        if term is None:
            return gradient
        function = functools.partial(with_term, gradient, term)
        whole, ones = add_traced(first, function, [gradient.stored, gradient.factor, term])
        return gradient._replace(
            stored=add_node(first, if_given, term, whole, gradient.stored),
            factor=add_node(first, if_given, term, ones, gradient.factor),
        )


def _replace_reader(found: CrossEntropy, gradient: Gradient, reader: Node) -> None:
    last = found.backward.end
    matrices = [x for x in reader.all_input_nodes if last not in (x, *x.all_input_nodes)]
    operands = [*filter(None, gradient), *matrices, *found.forward.sizes, *found.backward.sizes]
    function = functools.partial(read_by, found, gradient, reader)
    with reader.graph.inserting_before(reader):
        reader.replace_all_uses_with(add_traced(reader, function, operands))


def save_exponentials(product: Node, joins: Joins) -> bool:
    """Rewrites the joint graph, if the product gives the logits of a cross-entropy. `joins` are
    the sums that add the gradients of results which most calls leave unused."""
    logits = product.meta["val"]
    has_range = logits.dtype in (torch.bfloat16, torch.float32)
    has_plain_bias = (
        len(product.args) == 2 or product.all_input_nodes[0].meta["val"].shape == logits.shape[1:]
    )
    if (
        not has_range
        or not has_plain_bias
        or product.kwargs
        or "recompute" in product.meta
        or logits.size(1) < _FEWEST_COLUMNS
    ):
        return False
    try:
        found = match(product, joins)
    except Unmatched:
        return False
    for reader in found.readers:
        _keep_in_backward(reader)
    term = _own_gradient_of_logits(found) if found.backward.joins else None
    stored, saved = _replace_forward(found)
    gradient = _add_gradient(found, stored, saved, term)
    for reader in found.readers:
        _replace_reader(found, gradient, reader)
    product.graph.eliminate_dead_code()
    return True
