"""Repairs for what AOTAutograd traces wrongly: some in-place writes, and some strides."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import Node

from rabbet.host_call import name_of
from rabbet.sizes import Symbols

aten = torch.ops.aten


class WritesThroughWindows(Exception):
    """The graph writes through an `unfold` whose windows leave elements out."""


def _check_unfold_backward(
    windows: torch.Tensor, shape: Sequence[int], dim: int, size: int, step: int
) -> Any:
    """A decomposition that only watches. A write through `unfold` is traced as this gradient, which
    is 0 outside the windows, and the graph no longer says which tensor held those elements."""
    running = torch._C._current_autograd_node()
    is_gradient = running is not None and running.name().startswith("UnfoldBackward")
    if not is_gradient and len(shape) > 0 and windows.shape[dim % len(shape)] * size < shape[dim]:
        raise WritesThroughWindows
    return NotImplemented


def _max_unpool2d(x: torch.Tensor, *rest: Any) -> Any:
    """On the CPU eager keeps the channels last. Tracing says that the result is contiguous."""
    if not x.is_cpu or suggest_memory_format(x) != torch.channels_last:
        return NotImplemented
    result = aten.max_unpool2d(x.clone(memory_format=torch.contiguous_format), *rest)
    return result.contiguous(memory_format=torch.channels_last)


# Decompositions for every trace.
REPAIRS: dict[Any, Callable[..., Any]] = {
    aten.unfold_backward.default: _check_unfold_backward,
    aten.max_unpool2d.default: _max_unpool2d,
}


def _at_actual_offsets(operation: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    for view, traced_start in kwargs.pop("traced_starts").items():
        base = kwargs["_all_bases"][kwargs[f"{view}_base_index"]]
        kwargs[f"{view}_storage_offset"] += base.storage_offset() - traced_start
    return operation(*args, **kwargs)


def _run_ordered(_after: object, body: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What `control_deps` computes. PyTorch 2.11 can trace it, but not run it."""
    return body(*args, **kwargs)


def call_of(node: Node, symbols: Symbols) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function to call for the node, and its keyword arguments.

    A custom operation that writes to a view is traced with that view's offset in its storage, but
    the next call's tensor may lie elsewhere in its own. Such offsets move with the tensor.
    """
    assert callable(node.target)
    kwargs: dict[str, Any] = dict(node.kwargs)
    if "control_flow" in node.meta:
        return node.meta["control_flow"], kwargs
    if name_of(node.target) == "control_deps":
        return _run_ordered, kwargs
    if node.target is not torch.ops.higher_order.auto_functionalized_v2:
        return node.target, kwargs
    starts = {}
    for name in kwargs:
        view = name.removesuffix("_storage_offset")
        if f"{view}_base_index" in kwargs:
            start = kwargs["_all_bases"][kwargs[f"{view}_base_index"]].meta["val"].storage_offset()
            if symbols.determine([start]):  # otherwise the graph asks the tensor for it
                starts[view] = start
    kwargs["traced_starts"] = starts
    return functools.partial(_at_actual_offsets, node.target), kwargs
