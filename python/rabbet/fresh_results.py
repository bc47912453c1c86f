"""Finds the clones that need no copy, since what they clone is new and has no other reader."""

import operator

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rabbet.attention.forms import Form
from rabbet.host_call import is_pytorchs_own, keeps_operands

aten = torch.ops.aten

# The views that keep every element, each once.
REARRANGEMENTS = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.permute.default,
    aten.transpose.int,
    aten.t.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
)


def _keeps_layout(clone: Node) -> bool:
    copy, original = clone.meta["val"], clone.all_input_nodes[0].meta["val"]
    return all(
        statically_known_true(extent == 1) or statically_known_true(a == b)
        for extent, a, b in zip(copy.shape, copy.stride(), original.stride(), strict=True)
    )


def _is_fresh(result: Node) -> bool:
    """A custom operation may return memory that it keeps, so only PyTorch's own are trusted."""
    call = result
    if result.target is operator.getitem:
        call = result.all_input_nodes[0]
        if any(user is not result and user.args[1:] == result.args[1:] for user in call.users):
            return False
    is_known = is_pytorchs_own(call.target) or isinstance(call.target, Form)
    return is_known and not keeps_operands(call)


def fresh_result_under(clone: Node) -> Node | None:
    """The result of an operation whose memory could serve as the clone's, if there is one."""
    if clone.target is not aten.clone.default:
        return None
    node = clone
    while node.target in REARRANGEMENTS or node.target is aten.clone.default:
        if node.target is aten.clone.default and not _keeps_layout(node):
            return None
        node = node.all_input_nodes[0]
        if len(node.users) != 1:
            return None
    return node if _is_fresh(node) else None
