"""Repairs for what AOTAutograd traces wrongly: some in-place writes, strides and sizes."""

import contextvars
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import Node
from torch.fx.experimental import proxy_tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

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


def _keeping_channels_last(operation: Callable[..., Any], x: torch.Tensor, *rest: Any) -> Any:
    """On the CPU eager keeps the channels last. Tracing says that the result is contiguous."""
    layout = suggest_memory_format(x) if x.is_cpu else torch.contiguous_format
    is_flattened = operation is aten.roll.default and not any(rest[1:])
    if layout == torch.contiguous_format or is_flattened:
        return NotImplemented
    result = operation(x.clone(memory_format=torch.contiguous_format), *rest)
    return result.contiguous(memory_format=layout)


def _with_operand_arranged(
    operation: Callable[..., Any], keeps_channels_last: bool, x: Any, *rest: Any, **options: Any
) -> Any:
    """On the CPU eager's result has a standard layout. Tracing gives it the operand's."""
    if not x.is_cpu:
        return NotImplemented
    layout = suggest_memory_format(x) if keeps_channels_last else torch.contiguous_format
    if x.is_contiguous(memory_format=layout):
        return NotImplemented
    return operation(x.clone(memory_format=layout), *rest, **options)


_IS_IN_BAG = contextvars.ContextVar("whether _embedding_bag is being repaired", default=False)


def _embedding_bag(
    table: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scales_by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: torch.Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """Eager's fast sum on the CPU leaves `offset2bag` empty. For bf16, tracing says it is full."""
    is_dense = table.stride(-1) == 1 and (weights is None or weights.stride(0) == 1)
    is_fast_sum = table.is_cpu and mode == 0 and padding < 0 and is_dense
    if _IS_IN_BAG.get() or not (is_fast_sum and table.dtype == torch.bfloat16):
        return NotImplemented
    token = _IS_IN_BAG.set(True)
    try:
        sums, bags, *rest = aten._embedding_bag(
            table, indices, offsets, scales_by_frequency, mode, is_sparse, weights, has_last_offset
        )
    finally:
        _IS_IN_BAG.reset(token)
    return sums, indices.new_empty(0, dtype=bags.dtype), *rest


def _grid_sample_backward(
    gradient: torch.Tensor, x: torch.Tensor, grid: torch.Tensor, *rest: Any
) -> Any:
    """The compiled sampling finds its positions in fp32. The CPU's gradient would find others."""
    if not (x.is_cpu and x.dtype in (torch.bfloat16, torch.float16)):
        return NotImplemented
    wide = aten.grid_sampler_2d_backward(gradient.float(), x.float(), grid.float(), *rest)
    return tuple(None if result is None else result.to(x.dtype) for result in wide)


_BATCH_NORMS = (
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit_no_training.default,
)

# Decompositions for every trace.
REPAIRS: dict[Any, Callable[..., Any]] = {
    aten.unfold_backward.default: _check_unfold_backward,
    aten._embedding_bag.default: _embedding_bag,
    aten.grid_sampler_2d_backward.default: _grid_sample_backward,
    **{
        operation: functools.partial(_keeping_channels_last, operation)
        for operation in (
            aten.max_unpool2d.default,
            aten.roll.default,
            aten.channel_shuffle.default,
        )
    },
    **{norm: functools.partial(_with_operand_arranged, norm, True) for norm in _BATCH_NORMS},
    **{
        operation: functools.partial(_with_operand_arranged, operation, False)
        for operation in (aten.log_sigmoid_forward.default, aten.isin.Tensor_Tensor)
    },
}


def keeping_first_sources() -> AbstractContextManager[Any]:
    """The tracer finds a size that it has not met, such as a DTensor's, by its symbol. If
    arithmetic on that size gives the symbol again, as `max(n, 1)` does, the tracer takes that for
    the symbol's source, and recurses without end."""
    register = proxy_tensor._sym_register

    def register_as_derived(tracer: Any, operation: Any, args: Any, result: object) -> None:
        symbol = result.node.expr if isinstance(result, torch.SymInt) else None
        source = tracer.sympy_expr_tracker.get(symbol)
        register(tracer, operation, args, result)
        if source is not None:
            tracer.sympy_expr_tracker[symbol] = source

    return mock.patch.object(proxy_tensor, "_sym_register", register_as_derived)


def _updates_list(node: Node) -> bool:
    name = name_of(node.target)
    is_update = node.op == "call_function" and name.startswith("_foreach_") and name.endswith("_")
    return is_update and bool(node.args) and isinstance(node.args[0], list | tuple)


def _calls_for_items(update: Node) -> list[tuple[Any, Any]]:
    """The arguments and keyword arguments that update each item of the list alone."""

    def call(position: int) -> tuple[Any, Any]:
        def narrowed(x: Any) -> Any:
            return [x[position]] if isinstance(x, list | tuple) else x

        kwargs = {name: narrowed(x) for name, x in update.kwargs.items()}
        return tuple(map(narrowed, update.args)), kwargs

    return [call(position) for position in range(len(tree_leaves(update.args[0])))]


def _storages(arguments: Any) -> set[StorageWeakRef]:
    values = (x.meta.get("example_value") for x in tree_leaves(arguments) if isinstance(x, Node))
    dense = (x for x in values if isinstance(x, torch.Tensor) and x.layout == torch.strided)
    return {StorageWeakRef(x.untyped_storage()) for x in dense}


def _reads_what_it_wrote(calls: Sequence[tuple[Any, Any]]) -> bool:
    written: set[StorageWeakRef] = set()
    for args, kwargs in calls:
        if written & _storages((args, kwargs)):
            return True
        written |= _storages(args[0])
    return False


def order_list_updates(module: torch.fx.GraphModule) -> None:
    """Eager updates a list item by item, and AOTAutograd all at once. So in Dynamo's graph, a
    `_foreach` update whose items share memory becomes one for each item."""
    updates = {node: _calls_for_items(node) for node in filter(_updates_list, module.graph.nodes)}
    ordered = [node for node, calls in updates.items() if _reads_what_it_wrote(calls)]
    for node in ordered:
        with module.graph.inserting_before(node):
            for args, kwargs in updates[node]:
                module.graph.create_node(node.op, node.target, args, kwargs).meta = dict(node.meta)
        node.target, node.args, node.kwargs = list, node.args[:1], {}  # an update returns its list
    if ordered:
        module.recompile()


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
