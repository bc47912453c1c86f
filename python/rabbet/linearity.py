"""The operations through which a gradient passes with no more than a scaling or a move."""

import torch
from torch.fx import Node

aten = torch.ops.aten

COPIES = (aten._to_copy.default, aten.alias.default, aten.clone.default)
RESHAPES = (aten.view.default, aten._unsafe_view.default)
DERIVATIVES = (aten.tanh_backward.default, aten.sigmoid_backward.default)

# For each operation, the sets of its arguments in which it is linear.
_LINEAR: dict[object, tuple[list[int], ...]] = {
    **dict.fromkeys((*COPIES, *RESHAPES, *DERIVATIVES, aten.slice_backward.default), ([0],)),
    **dict.fromkeys((aten.neg.default, aten.mul.Scalar, aten.div.Scalar, aten.div.Tensor), ([0],)),
    **dict.fromkeys((aten.add.Tensor, aten.sub.Tensor), ([0, 1],)),
    aten.mul.Tensor: ([0], [1]),
}


def is_linear(node: Node, operands: set[Node]) -> bool:
    """Whether the node is a linear function of those of its arguments that are among `operands`."""
    places = [i for i, x in enumerate(node.args) if isinstance(x, Node) and x in operands]
    return places in _LINEAR.get(node.target, ())
