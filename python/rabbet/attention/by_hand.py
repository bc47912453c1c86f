"""Makes the backward pass of an attention that is written by hand compute its weights again.

Autograd would save the weights, and sum their gradient over each row. Instead the forward pass
saves each row's maximum and total, and that sum is taken from the attention's result. The joint
graph then has the products of `rabbet::attention_backward`, whatever the program on the scores is.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from rabbet.attention.operands import traced
from rabbet.lowering import has_pointwise_tag
from rabbet.lowering.attention import has_aligned_lines
from rabbet.lowering.products import BATCHED_PRODUCTS
from rabbet.saved_values import recompute

aten = torch.ops.aten

# Whether a kernel can run an attention with this result, and with keys and values of these sizes.
HasKernel = Callable[[torch.Tensor, tuple[int, int]], bool]

_KEEP_VALUES = (
    aten.alias.default,
    aten.view.default,
    aten._unsafe_view.default,
    aten.expand.default,
    aten.clone.default,
    aten._to_copy.default,
)


def _operand(node: Node, position: int = 0) -> Node:
    operand = node.args[position]
    assert isinstance(operand, Node)
    return operand


def _has_same_matrices(a: Node, b: Node) -> bool:
    x, y = a.meta.get("val"), b.meta.get("val")
    if not (isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor) and x.dim() > 1):
        return False
    pairs = zip((x.numel(), *x.shape[-2:]), (y.numel(), *y.shape[-2:]), strict=False)
    return x.is_floating_point() and all(statically_known_true(m == n) for m, n in pairs)


def _back_to_source(node: Node) -> Iterator[Node]:
    """The node, and each before it that it only reshapes or casts."""
    yield node
    while node.target in _KEEP_VALUES and _has_same_matrices(_operand(node), node):
        node = _operand(node)
        yield node


def _source(node: Node) -> Node:
    return list(_back_to_source(node))[-1]


def _is_pointwise(node: Node) -> bool:
    return has_pointwise_tag(node) or node.target in (
        *_KEEP_VALUES,
        aten.masked_fill.Scalar,
        aten.masked_fill.Tensor,
    )


def _work_on_scores(scores: Node) -> set[Node]:
    """The products that give the scores, and all that is as large on the way from there."""
    found, pending = set(), [scores]
    while pending:
        node = pending.pop()
        if node not in found and _has_same_matrices(node, scores):
            if _is_pointwise(node):
                found.add(node)
                pending += node.all_input_nodes
            elif node.target in BATCHED_PRODUCTS:
                found.add(node)
    return found


def _misaligned_copy(keys: Node) -> list[Node]:
    """`matmul` may copy its keys transposed. At an odd length no kernel could read a saved copy."""
    return [] if has_aligned_lines(traced(keys)) else list(_back_to_source(keys))[:-1]


@dataclasses.dataclass(frozen=True)
class _Attention:
    softmax: Node
    backward: Node  # of the softmax
    result: Node  # weights @ values
    of_result: Node  # its gradient
    recomputed: set[Node]


def _match(backward: Node, has_kernel: HasKernel) -> _Attention | None:
    of_weights, softmax = _source(_operand(backward)), _source(_operand(backward, 1))
    if softmax.target is not aten._softmax.default or of_weights.target is not aten.bmm.default:
        return None
    is_along_rows = softmax.args[1] in (-1, traced(softmax).dim() - 1)
    transposed = _operand(of_weights, 1)
    if (
        not is_along_rows
        or transposed.target is not aten.transpose.int
        or transposed.args[1:] != (1, 2)
    ):
        return None
    work = _work_on_scores(_operand(softmax))
    products = [node for node in work if node.target in BATCHED_PRODUCTS]
    if len(products) != 1 or any("recompute" in node.meta for node in (softmax, *work)):
        return None
    values = _operand(transposed)
    keys = _operand(products[0], -1)
    sizes = traced(keys).size(1), traced(values).size(2)
    for result in values.users:
        if result.target is aten.bmm.default and result.args[1] is values:
            *weights, source = _back_to_source(_operand(result))
            is_fixed = all(isinstance(size, int) for size in sizes)
            if source is softmax and is_fixed and has_kernel(traced(result), sizes):
                recomputed = {*work, *weights, *_misaligned_copy(keys)}
                return _Attention(softmax, backward, result, _operand(of_weights), recomputed)
    return None


class _Writer:
    """Adds nodes in the place of one, with their fake tensors."""

    def __init__(self, old: Node) -> None:
        self._old = old

    def __call__(self, operation: Any, *args: Any, **kwargs: Any) -> Node:
        with self._old.graph.inserting_before(self._old):
            node = self._old.graph.call_function(operation, args, kwargs)
        meta = {key: value for key, value in self._old.meta.items() if key != "tensor_meta"}
        with self._old.meta["val"].fake_mode:
            node.meta = meta | {"val": operation(*map_arg(args, traced), **kwargs)}
        return node

    def cast(self, x: Node, dtype: torch.dtype) -> Node:
        return x if traced(x).dtype == dtype else self(aten._to_copy.default, x, dtype=dtype)

    def finish(self, result: Node) -> Node:
        result = self.cast(result, traced(self._old).dtype)
        self._old.replace_all_uses_with(result)
        self._old.graph.erase_node(self._old)
        return result


def _rewrite(attention: _Attention) -> None:
    write = _Writer(attention.softmax)
    scores = write.cast(_operand(attention.softmax), torch.float32)
    maximum = write(aten.amax.default, scores, [-1], True)
    centred = write(aten.sub.Tensor, scores, maximum)
    exponentials = write(aten.exp.default, centred)
    share = write(aten.reciprocal.default, write(aten.sum.dim_IntList, exponentials, [-1], True))
    weights = write(aten.mul.Tensor, exponentials, share)
    rounded = write.finish(weights)
    for node in (*attention.recomputed, scores, centred, exponentials, weights, rounded):
        recompute(node)
    for node in (maximum, share):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE

    write = _Writer(attention.backward)
    wide = [write.cast(x, torch.float32) for x in (attention.of_result, attention.result)]
    mean = write(aten.sum.dim_IntList, write(aten.mul.Tensor, *wide), [-1], True)
    extents = enumerate(traced(maximum).shape)
    shape = [n if isinstance(n, int) else write(aten.sym_size.int, maximum, i) for i, n in extents]
    mean = write(aten.view.default, mean, shape)
    of_weights = write.cast(_operand(attention.backward), torch.float32)
    write.finish(write(aten.mul.Tensor, weights, write(aten.sub.Tensor, of_weights, mean)))


def recompute_weights(joint: Graph, has_kernel: HasKernel) -> None:
    for backward in joint.find_nodes(
        op="call_function", target=aten._softmax_backward_data.default
    ):
        if attention := _match(backward, has_kernel):
            _rewrite(attention)
