"""What a forward graph saves for its backward graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch._decomp import get_decompositions
from torch._functorch import partitioners
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from rabbet._native import Options
from rabbet.cross_entropy import save_exponentials
from rabbet.logits import Logits, find_logits
from rabbet.lowering import has_pointwise_tag, root_of
from rabbet.options import is_for_gpu
from rabbet.remade_values import Remaker
from rabbet.saved_codes import prefer_saving_codes
from rabbet.saved_values import recompute, with_required_values
from rabbet.unused_results import UnusedResults, find_unused_results

aten = torch.ops.aten

_NORMS = (
    aten.native_layer_norm.default,
    aten.native_group_norm.default,
    aten.native_batch_norm.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
)


def _norm_with_fp32_statistics(norm: Callable[..., Any], x: torch.Tensor, *rest: Any) -> Any:
    """With a 16-bit input and fp32 parameters, as under autocast, eager on the CPU saves fp32
    statistics. Tracing says that they have the input's dtype."""
    has_fp32 = any(isinstance(t, torch.Tensor) and t.dtype == torch.float32 for t in rest)
    if not (x.is_cpu and x.dtype in (torch.float16, torch.bfloat16) and has_fp32):
        return NotImplemented
    result, *statistics = norm(x.float(), *rest)
    return result.to(x.dtype), *statistics


def _nll_loss_backward(gradient: torch.Tensor, scores: torch.Tensor, *rest: Any) -> Any:
    """It needs only the shape of the scores, which would be saved if it seemed to read them."""
    axes = zip(scores.shape, scores.stride(), strict=True)
    if all(statically_known_true(n == 1) or statically_known_true(step == 0) for n, step in axes):
        return NotImplemented  # it holds one value already
    return aten.nll_loss_backward(gradient, gradient.new_zeros(()).expand(scores.shape), *rest)


def decompositions_for(inputs: Sequence[Any]) -> dict[Any, Callable[..., Any]]:
    """Only those that let a graph save less, or save what eager does.

    A lowering costs far less than tracing a decomposition, and an operation that it declines is
    still whole for PyTorch to run. But the partitioner computes again only what it can see into,
    and it cannot see through a detach. In pieces, a loss saves 16-bit logits and two numbers a row
    instead of fp32 probabilities.
    """
    has_gradients = any(isinstance(x, torch.Tensor) and x.requires_grad for x in inputs)
    if not (has_gradients and torch.is_grad_enabled()):
        return {}
    pieces = get_decompositions([aten.detach, aten._log_softmax, aten._log_softmax_backward_data])
    norms = {norm: functools.partial(_norm_with_fp32_statistics, norm) for norm in _NORMS}
    return {**pieces, **norms, aten.nll_loss_backward.default: _nll_loss_backward}


def _is_outer_result(node: Node) -> bool:
    """Whether it is a 16-bit pointwise result of inputs that together have fewer elements."""
    result = node.meta.get("val")
    operands: list[Any] = [x.meta.get("val") for x in node.all_input_nodes]
    return (
        has_pointwise_tag(node)
        and node.meta.get("recompute") != CheckpointPolicy.MUST_SAVE
        and all(x.op == "placeholder" for x in node.all_input_nodes)
        and isinstance(result, torch.Tensor)
        and result.dtype in (torch.float16, torch.bfloat16)
        and all(isinstance(x, torch.Tensor) for x in operands)
        and statically_known_true(sum(x.numel() for x in operands) < result.numel())
    )


def _without_outer_results(saved: list[Node]) -> list[Node]:
    """The partitioner saves any output that a gradient reads. Small inputs that were broadcast to
    make it are less to read, and give it again without its rounding."""
    kept: list[Node] = []
    for node in saved:
        kept += node.all_input_nodes if _is_outer_result(node) else [node]
    return list(dict.fromkeys(kept))


def _prefer_saving_logits(joint: torch.fx.Graph) -> None:
    """16-bit log-probabilities are as large as their logits, but would take a pass of their own."""
    for node in joint.find_nodes(op="call_function", target=aten._to_copy.default):
        is_rounded = node.meta["val"].element_size() == 2
        is_returned = any(user.op == "output" for user in node.users)
        origin = getattr(node.meta.get("original_aten"), "overloadpacket", None)
        if origin is aten._log_softmax and is_rounded and not is_returned:
            recompute(node)
            for view in joint.find_nodes(op="call_function", target=aten.alias.default):
                if root_of(view) is node:
                    recompute(view)


def own_allocation_bytes(options: Options) -> int:
    """An arena is sized for its graph's fullest step, but is also there when the most is saved. So
    large values stay out of it, except on the CPU, where new memory costs page faults."""
    return 4 * 2**20 if is_for_gpu(options) else 0


def _has_memory_budget(joint: torch.fx.Graph) -> bool:
    notes = (node.meta | node.meta.get("custom", {}) for node in joint.nodes)
    is_annotated = any("memory_budget" in str(key) for note in notes for key in note)
    return is_annotated or torch._functorch.config.activation_memory_budget < 1


def _factor_loss(joint: torch.fx.Graph, logits: Logits, unused: UnusedResults | None) -> bool:
    """Not under a memory budget, since the exponentials are as large as the logits."""
    if _has_memory_budget(joint):
        return False
    return save_exponentials(logits.product, {} if unused is None else unused.joins)


def partition(joint: torch.fx.GraphModule, *args: Any, for_gpu: bool, **kwargs: Any) -> Any:
    """PyTorch's min-cut partition, less what is remade for free and with what must be saved."""
    logits = find_logits(joint.graph) if for_gpu else None
    unused = find_unused_results(joint.graph) if logits and logits.is_returned else None
    if logits is not None and not _factor_loss(joint.graph, logits, unused):
        logits = None
    _prefer_saving_logits(joint.graph)
    prefer_saving_codes(joint.graph)
    choose_cheapest = partitioners.choose_saved_values_set
    remaker: Remaker | None = None
    is_chunked = False

    def choose(graph: torch.fx.Graph, info: partitioners.NodeInfo, memory_budget: float) -> Any:
        nonlocal remaker, logits, is_chunked
        if logits is None and (found := find_logits(graph)) and not found.is_returned:
            logits = found
        if logits is not None and memory_budget < 1:
            is_chunked = True
            logits.leave_unsaved()
            memory_budget = logits.budget_without(memory_budget, choose_cheapest(graph, info, 1))
        cheapest = _without_outer_results(choose_cheapest(graph, info, memory_budget))
        remaker = Remaker(graph, info, cheapest)
        return with_required_values(graph, info, list(remaker.saved))

    with (
        # Checkpointed dropout draws from the default generator, as in eager, not from a new one.
        torch._functorch.config.patch(graphsafe_rng_functionalization=False),
        mock.patch.object(partitioners, "choose_saved_values_set", choose),
    ):
        forward, backward = partitioners.min_cut_rematerialization_partition(joint, *args, **kwargs)
    if remaker is not None:
        remaker.place_formulas(backward)
    if logits is not None and is_chunked:
        forward.meta["chunked_columns"] = backward.meta["chunked_columns"] = logits.columns
    elif logits is not None:
        logits.delay_weight_gradient(backward)
    if unused is not None:
        unused.mark(forward, backward)
    return forward, backward
