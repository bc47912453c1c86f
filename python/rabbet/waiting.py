"""What a call at new sizes waits for, and what runs if its kernels are not there yet."""

import atexit
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves

from rabbet import _native
from rabbet._native import Error, InternalError, NoKernelsYet, Pace, Wait
from rabbet.compiled_graph import came_before_running
from rabbet.device import Device
from rabbet.inlining import graphs_in
from rabbet.options import ParsedOptions

_ATTENTIONS = (F.scaled_dot_product_attention, F.multi_head_attention_forward)

# Before any library is torn down, since the thread may be inside one.
atexit.register(_native.stop_background)


def wait_of(graph: GraphModule, parsed: ParsedOptions, is_saved: bool) -> Wait:
    """For one of AOTAutograd's graphs. It is `never` if PyTorch may run a call in its place.

    A checkpoint needs two forward passes to save the same tensors, and a seed has to give the same
    masks. Run by PyTorch, `flex_attention` would store all its scores.
    """
    if not parsed.works_in_background:
        return Wait.for_tuning
    has_bodies = any(
        isinstance(n.target, torch._ops.HigherOrderOperator) for n in graph.graph.nodes
    )
    is_trained = graph.meta.get("is_trained")
    if is_saved or is_trained or has_bodies or parsed.strict or parsed.fuses_random:
        return Wait.for_kernels
    return Wait.never


class _WithoutCudnnAttention:
    """cuDNN compiles its attention for each new length. The switch is one for all threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        cuda = torch.backends.cuda
        with self._lock:
            has_others = cuda.mem_efficient_sdp_enabled() and cuda.math_sdp_enabled()
            is_user = self._users > 0 or (has_others and cuda.cudnn_sdp_enabled())
            if is_user:
                self._users += 1
                cuda.enable_cudnn_sdp(False)
        try:
            yield
        finally:
            with self._lock:
                self._users -= is_user
                if is_user and self._users == 0:
                    cuda.enable_cudnn_sdp(True)


_without_cudnn_attention = _WithoutCudnnAttention()


def _would_stall(node: Node) -> bool:
    """Whether it is an attention of varying sizes that a back end other than cuDNN runs well.

    Training repays cuDNN's compilations, and only cuDNN fuses grouped heads under a mask.
    """
    if node.target not in _ATTENTIONS:
        return False
    has_mask = any(mask is not None for mask in (node.kwargs.get("attn_mask"), *node.args[3:4]))
    result = tree_leaves(node.meta.get("example_value"))[0]
    return (
        isinstance(result, torch.Tensor)
        and result.is_cuda
        and not result.requires_grad
        and not (has_mask and node.kwargs.get("enable_gqa"))
        and any(free_symbols(x.meta.get("example_value")) for x in node.all_input_nodes[:3])
    )


def choosing_attention(
    module: GraphModule, parsed: ParsedOptions
) -> contextlib.AbstractContextManager[None]:
    """Around the trace of Dynamo's graph, which commits PyTorch's attentions to their back ends."""
    nodes = (node for part in graphs_in(module) for node in part.graph.nodes)
    if parsed.works_in_background and any(map(_would_stall, nodes)):
        return _without_cudnn_attention()
    return contextlib.nullcontext()


def _call(compiled: Callable[..., Any], uncompiled: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return compiled(*arguments)
    except NoKernelsYet:
        pass  # an error of the uncompiled graph's is not to name this as its cause
    is_on_gpu = any(isinstance(x, torch.Tensor) and x.is_cuda for x in arguments)
    with _without_cudnn_attention() if is_on_gpu else contextlib.nullcontext():
        return _native.call_at(Pace.hurried, uncompiled, *arguments)


def bridge_missing_kernels(
    compiled: Callable[..., Any], uncompiled: Callable[..., Any]
) -> Callable[..., Any]:
    """Runs `uncompiled` for calls whose kernels the background is still making."""
    return functools.partial(_call, compiled, uncompiled)


def suppress_planning_errors(
    compiled: Callable[..., Any], uncompiled: Callable[..., Any]
) -> Callable[..., Any]:
    """For Dynamo's `suppress_errors`, which does not see a plan fail, since a call makes it."""
    has_failed = False

    def call(*arguments: Any) -> Any:
        nonlocal has_failed
        if not has_failed:
            try:
                return compiled(*arguments)
            except (Error, InternalError) as error:
                if not came_before_running(error):
                    raise
                has_failed = True
                Device.warn(f"suppress_errors is set, so PyTorch runs this graph: {error}")
        return uncompiled(*arguments)

    return call
