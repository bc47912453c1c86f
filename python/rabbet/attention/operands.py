"""Reads an attention's operands from an FX graph, and finds the work in them that can be dropped.

That is a mask which hides nothing or only the future, keys and values whose heads the model has
repeated for grouped queries, and operands that the model has made contiguous.
"""

import dataclasses
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from rabbet.host_call import has_effects
from rabbet.lowering.attention import OWN_ATTENTION
from rabbet.lowering.views import root_of

aten = torch.ops.aten

# The name of the mask's argument in each of PyTorch's fused back ends, and in Rabbet's own.
MASK_NAMES = {
    aten._scaled_dot_product_flash_attention.default: None,
    aten._scaled_dot_product_efficient_attention.default: "attn_bias",
    aten._scaled_dot_product_cudnn_attention.default: "attn_bias",
    aten._scaled_dot_product_flash_attention_for_cpu.default: "attn_mask",
    OWN_ATTENTION: "mask",
}
# A score is hidden if its mask adds this or less. PyTorch turns False into this for cuDNN, and into
# minus infinity for other back ends.
_HIDDEN = torch.finfo(torch.float16).min
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def traced(node: Node) -> torch.Tensor:
    """The fake tensor that tracing left on the node."""
    value: torch.Tensor = node.meta["val"]
    return value


@dataclasses.dataclass(frozen=True)
class Attention:
    """The arguments of one call of a fused back end."""

    query: Node
    key: Node
    value: Node
    mask: Node | None  # added to the scores; Rabbet's own may instead be true where it shows one
    is_causal: bool
    scale: float | None


def _is_static(node: Node) -> bool:
    tensor = traced(node)
    return all(type(n) is int for n in (*tensor.shape, *tensor.stride())) and tensor.numel() != 0


def output_nodes(node: Node) -> list[Node]:
    """Those that stand for an attention's output. PyTorch's back ends have further results."""
    return [node] if node.target is OWN_ATTENTION else list(node.users)


def read_attention(node: Node) -> Attention | None:
    """None unless the node is an attention of fixed sizes, without dropout, read for its output."""
    if node.target not in MASK_NAMES:
        return None
    if node.target is not OWN_ATTENTION and any(user.args[1:] != (0,) for user in node.users):
        return None
    names = [argument.name for argument in node.target._schema.arguments]
    given: dict[Any, Any] = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    if given.get("dropout_p") or not all(map(_is_static, node.all_input_nodes)):
        return None
    mask = given.get(MASK_NAMES[node.target])
    operands = given["query"], given["key"], given["value"]
    return Attention(*operands, mask, given.get("is_causal", False), given.get("scale"))


class FixedValues:
    """Evaluates the nodes that depend on no input, and so are the same in every call."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        self._values: dict[Node, Any] = {}
        self.nodes: set[Node] = set()
        for node in graph.nodes:
            if (
                node.op == "call_function"
                and not has_effects(node.target)
                and "empty" not in str(node.target)
                and self.nodes.issuperset(node.all_input_nodes)
            ):
                self.nodes.add(node)

    def of(self, node: Node) -> Any:
        if node not in self._values:
            assert callable(node.target)
            args, kwargs = map_arg((node.args, node.kwargs), self.of)
            self._values[node] = node.target(*args, **kwargs)
        return self._values[node]


def without_fixed_mask(attention: Attention, fixed: FixedValues) -> Attention:
    """Drops a fixed mask that hides nothing, and turns an exactly causal one into `is_causal`."""
    if attention.mask not in fixed.nodes:
        return attention
    mask = fixed.of(attention.mask)
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf)
    if not mask.any():
        return dataclasses.replace(attention, mask=None)
    length = traced(attention.query).size(-2)
    if traced(attention.key).size(-2) != length:  # back ends then align `is_causal` differently
        return attention
    future = mask.new_ones((length, length), dtype=torch.bool).triu(1)
    if torch.where(future, mask <= _HIDDEN, mask == 0).all():
        return dataclasses.replace(attention, mask=None, is_causal=True)
    return attention


def _before_copy(node: Node) -> Node:
    """The heads as a projection has computed them, token by token, if `node` is a copy of those."""
    if node.target is not aten.clone.default or len(node.users) > 1:
        return node
    (source,) = node.all_input_nodes
    is_by_token = traced(source).transpose(1, 2).is_contiguous()
    is_computed = root_of(source).op == "call_function" and traced(source).storage_offset() == 0
    return source if is_by_token and is_computed else node


def _is_read_by_token(node: Node) -> bool:
    """Whether all readers of the attention's result put its tokens before its heads."""
    return all(
        reader.target in (aten.transpose.int, aten.permute.default)
        and reader.args[1:] in ((1, 2), (2, 1), (-3, -2), (-2, -3), ([0, 2, 1, 3],))
        for output in output_nodes(node)
        for reader in output.users
    )


def without_copies(attention: Attention, node: Node) -> Attention:
    """Back ends lay the result out like the query, so its copy would make a second one of that."""
    query = _before_copy(attention.query) if _is_read_by_token(node) else attention.query
    key, value = _before_copy(attention.key), _before_copy(attention.value)
    return dataclasses.replace(attention, query=query, key=key, value=value)


def before_repeat(node: Node) -> Node | None:
    """The [batch, heads, 1, length, size] tensor that `node` repeats along its heads, or None."""
    source = node.args[0] if node.target in _RESHAPES else None
    if isinstance(source, Node) and source.target is aten.clone.default:
        source = source.args[0]
    if not isinstance(source, Node) or source.target is not aten.expand.default:
        return None
    origin = source.args[0]
    assert isinstance(origin, Node)
    batch, heads, *inner = traced(node).shape
    shape = traced(source).shape
    is_repeat = (
        len(shape) == 5
        and shape == (batch, shape[1], heads // shape[1], *inner)
        and traced(origin).shape == (batch, shape[1], 1, *inner)
    )
    return origin if is_repeat and traced(origin).stride(-1) == 1 else None
