"""Decides which grouped products stay with PyTorch's kernel."""

import torch

from rabbet._native import Options
from rabbet.options import is_for_gpu, is_for_hopper

GROUPED_PRODUCT = torch.ops.aten._grouped_mm.default


def _reason_for_all(device: torch.device, options: Options) -> str | None:
    if options.prefers_library:
        return "the library's product was asked for"
    if is_for_gpu(options) and not is_for_hopper(device, options) and not options.prefers_templates:
        return "Rabbet's grouped products are made for the CPU and for Hopper"
    return None


def leave_grouped_products(graph: torch.fx.Graph, device: torch.device, options: Options) -> None:
    """Gives each that PyTorch is to run its reason. Under `strict`, Rabbet runs them anywhere."""
    reason = None if options.strict else _reason_for_all(device, options)
    for node in graph.find_nodes(op="call_function", target=GROUPED_PRODUCT):
        if reason is not None:
            node.meta["host_reason"] = reason
