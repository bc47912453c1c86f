"""Has Dynamo compile a graph again when the TF32 setting for convolutions changes.

Dynamo watches only the setting for products. cuDNN reads the other in each call, but a convolution
of Rabbet's own has it built in.
"""

import re
from typing import Any

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch.fx import GraphModule, Node

from rabbet.host_call import name_of
from rabbet.inlining import graphs_in
from rabbet.lowering.convolution import uses_tf32


def _convolves_fp32(node: Node) -> bool:
    result = node.meta.get("example_value")
    is_fp32 = isinstance(result, torch.Tensor) and result.dtype == torch.float32
    is_call = node.op == "call_function"
    return is_fp32 and is_call and re.search("conv(?!ert)", name_of(node.target)) is not None


def _still_uses_tf32(_locals: object) -> bool:
    return all(uses_tf32())


def _add_check(builder: Any, guard: Any) -> None:
    description = 'torch.backends.cudnn.conv.fp32_precision == "tf32"'
    builder.guard_manager.root.add_lambda_guard(_still_uses_tf32, [description], guard.user_stack)


def may_convolve_in_tf32(module: GraphModule) -> bool:
    """For Dynamo's graph. Under any other settings, no convolution has TF32 built in."""
    nodes = (node for part in graphs_in(module) for node in part.graph.nodes)
    return all(uses_tf32()) and any(map(_convolves_fp32, nodes))


def guard_convolution_precision(module: GraphModule) -> None:
    if may_convolve_in_tf32(module) and torch._guards.TracingContext.try_get() is not None:
        install_guard(GlobalStateSource().make_guard(_add_check))
