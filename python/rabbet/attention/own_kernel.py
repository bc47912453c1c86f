"""Keeps whole, through tracing, the attentions that Rabbet's own kernel is to run.

Left alone, AOTAutograd would commit each to one of PyTorch's back ends, or to fp32 products.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rabbet._native import Options
from rabbet.attention.operands import before_repeat, traced
from rabbet.lowering.attention import OWN_ATTENTION, attention

Tensor = torch.Tensor

_ALIGNED_ELEMENTS = 8
_LARGEST_HEAD = 256


@dataclasses.dataclass(frozen=True)
class _Call:
    """The arguments of `scaled_dot_product_attention`, as nodes of Dynamo's graph."""

    query: Node
    key: Node
    value: Node
    attn_mask: Node | None = None
    dropout_p: float | Node = 0.0
    is_causal: bool | Node = False
    scale: float | Node | None = None
    enable_gqa: bool = False


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _is_for_cpu(device: torch.device, options: Options) -> bool:
    return (options.target or device.type).partition(":")[0] == "cpu"


def _is_for_hopper(device: torch.device, options: Options) -> bool:
    if options.target not in ("", "cuda"):
        return options.target == "cuda:sm_90a"
    is_nvidia = device.type == "cuda" and torch.version.hip is None
    return is_nvidia and torch.cuda.get_device_capability(device) == (9, 0)


def _has_every_backend() -> bool:
    """A user who has turned one off wants one of the others."""
    cuda = torch.backends.cuda
    enabled = (cuda.flash_sdp_enabled, cuda.mem_efficient_sdp_enabled, cuda.math_sdp_enabled)
    return all(is_enabled() for is_enabled in enabled)


def _has_fixed_heads(x: object) -> bool:
    if type(x) is not FakeTensor or x.dim() != 4 or x.layout != torch.strided:
        return False
    is_fixed = isinstance(x.size(1), int) and isinstance(x.size(3), int)
    return is_fixed and not statically_known_true(x.numel() == 0)


def _fits_hopper(x: Tensor) -> bool:
    steps = (x.size(3), x.storage_offset(), *x.stride()[:3])
    return (
        x.size(3) <= _LARGEST_HEAD
        and statically_known_true(x.stride(3) == 1)
        and all(statically_known_true(step % _ALIGNED_ELEMENTS == 0) for step in steps)
    )


def _has_kernel(call: _Call, result: Tensor, options: Options) -> bool:
    if _is_for_cpu(result.device, options):
        return result.dtype in (torch.float32, torch.bfloat16, torch.float16)
    return (
        result.dtype in (torch.bfloat16, torch.float16)
        and all(_fits_hopper(_example(x)) for x in (call.query, call.key, call.value))
        and _is_for_hopper(result.device, options)
    )


def _can_run(call: _Call, result: object) -> bool:
    if type(result) is not FakeTensor or result.requires_grad:
        return False
    operands = query, key, value = [_example(x) for x in (call.query, call.key, call.value)]
    return (
        call.dropout_p == 0
        and not isinstance(call.is_causal, Node)
        and not isinstance(call.scale, Node)
        and (call.attn_mask is None or not call.is_causal)
        and (call.attn_mask is None or type(_example(call.attn_mask)) is FakeTensor)
        and all(map(_has_fixed_heads, operands))
        and all(statically_known_true(x.size(0) == result.size(0)) for x in operands)
        and key.size(1) == value.size(1)
        and query.size(1) % key.size(1) == 0
    )


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dtype: torch.dtype, *rest: Any
) -> Tensor:
    """Under autocast `dtype` is the one that PyTorch would cast the operands to."""
    if mask is not None and mask.is_floating_point() and query.dtype != dtype:
        mask = mask.to(dtype)
    result: Tensor = attention(query.to(dtype), key.to(dtype), value.to(dtype), mask, *rest)
    return result


def keep_attentions_whole(module: torch.fx.GraphModule, options: Options) -> None:
    """Rewrites Dynamo's graph."""
    nodes = [node for node in module.graph.nodes if node.target is F.scaled_dot_product_attention]
    if not nodes or options.prefers_library or not _has_every_backend():
        return
    for node in nodes:
        call, result = _Call(*node.args, **node.kwargs), _example(node)
        if _can_run(call, result) and _has_kernel(call, result, options):
            size = _example(call.query).size(3)
            scale = 1 / math.sqrt(size) if call.scale is None else call.scale
            operands = call.query, call.key, call.value, call.attn_mask
            node.target, node.kwargs = _attend, {}
            node.args = (*operands, result.dtype, call.is_causal, scale, list(result.dim_order()))
    module.recompile()


def attention_alone(node: Node, operands: Sequence[Tensor]) -> torch.fx.GraphModule:
    """A graph of only this attention of an ATen graph, on a traced query, key and value."""
    graph = torch.fx.Graph()
    placeholders = [graph.placeholder(name) for name in ("query", "key", "value")]
    for placeholder, operand in zip(placeholders, operands, strict=True):
        placeholder.meta["val"] = operand
    call = graph.call_function(OWN_ATTENTION, (*placeholders, *node.args[3:]))
    call.meta["val"] = traced(node)
    graph.output([call])
    return torch.fx.GraphModule({}, graph)


def read_repeated_heads_once(graph: torch.fx.Graph) -> None:
    """Gives each attention of an ATen graph the keys and values that the model has repeated."""
    for node in graph.find_nodes(op="call_function", target=OWN_ATTENTION):
        key, value = (before_repeat(operand) for operand in node.args[1:3])
        if key is None or value is None or traced(key).size(1) != traced(value).size(1):
            continue
        for position, origin in ((1, key), (2, value)):
            with graph.inserting_before(node):
                heads = graph.call_function(torch.ops.aten.select.int, (origin, 2, 0))
            heads.meta = node.meta | {"val": traced(origin).select(2, 0)}
            node.update_arg(position, heads)
