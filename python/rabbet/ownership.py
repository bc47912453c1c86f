"""Whether a backward pass may write over a saved value, which is decided in each call."""

import functools
import sys
from typing import Any

import torch
from torch.fx import Graph


def mark_donated(backward: Graph, positions: list[int]) -> None:
    """These arguments share no memory with the forward graph's inputs or either graph's results."""
    arguments = backward.find_nodes(op="placeholder")
    for position in positions:
        arguments[position].meta["is_donated"] = True


def donated_positions(graph: Graph) -> set[int]:
    arguments = enumerate(graph.find_nodes(op="placeholder"))
    return {position for position, node in arguments if node.meta.get("is_donated")}


def _references(frame: list[Any], slot: int) -> tuple[int, ...]:
    """To the tensor and to its storage, from Python and from C++."""
    tensor = frame[slot]
    storage = tensor.untyped_storage()
    return (
        sys.getrefcount(tensor),
        tensor._use_count(),
        sys.getrefcount(storage),
        torch._C._storage_Use_Count(storage._cdata),
    )


@functools.cache
def _references_when_unshared() -> tuple[int, ...]:
    """They differ between versions of Python and PyTorch, so they are taken from a new tensor."""
    allocate = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
    return _references([allocate((1,), (1,), torch.uint8)], 0)


def _fills_own_memory(tensor: torch.Tensor) -> bool:
    """Memory that belongs to NumPy, a file or a CUDA graph's pool cannot be resized."""
    storage = tensor.untyped_storage()
    is_shared = tensor.is_cpu and storage.is_shared()
    return storage.resizable() and not is_shared and storage.nbytes() == tensor.nbytes


def is_sole_owner(frame: list[Any], slot: int) -> bool:
    """Whether emptying the slot would free all of its tensor's memory, and no other."""
    return (
        not torch._C._autograd._get_current_graph_task_keep_graph()
        and type(frame[slot]) is torch.Tensor
        and _references(frame, slot) == _references_when_unshared()
        and _fills_own_memory(frame[slot])
    )
