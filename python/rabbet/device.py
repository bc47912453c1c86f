"""The device that a graph runs on, and what PyTorch lends there to the native runner."""

import contextlib
import contextvars
import functools
import warnings
from collections.abc import Iterator, Sequence

import torch
from torch.utils._pytree import tree_leaves

from rabbet._native import Error
from rabbet.dtypes import TORCH_DTYPES
from rabbet.ownership import is_sole_owner

ON_CPU = -1

_NOTED = contextvars.ContextVar[list[str] | None]("where warnings are noted", default=None)


@contextlib.contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """The list receives each warning that Rabbet gives meanwhile."""
    noted: list[str] = []
    token = _NOTED.set(noted)
    try:
        yield noted
    finally:
        _NOTED.reset(token)


@functools.cache
def _warn_once_of_rocm() -> None:
    Device.warn("there is no target for AMD GPUs (ROCm), so everything on them runs in PyTorch")


def device_of(graph: torch.fx.Graph) -> torch.device:
    """The first NVIDIA or Intel GPU that holds one of the graph's tensors, or else the CPU."""
    for node in graph.nodes:
        for value in tree_leaves(node.meta.get("val")):
            if not isinstance(value, torch.Tensor) or value.device.type not in ("cuda", "xpu"):
                continue
            if value.device.type == "xpu" or torch.version.hip is None:
                return value.device
            _warn_once_of_rocm()
    return torch.device("cpu")


def may_overlap(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """False only if every element certainly has a place of its own."""
    reach = 1
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in shape
        reach += stride * max(extent - 1, 0)
    return False


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from a tensor's first to just past its last."""
    if 0 in shape:
        return 0
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def copy_with_strides(tensor: torch.Tensor) -> torch.Tensor:
    shape, strides = tensor.shape, tensor.stride()
    return tensor.as_strided((span(shape, strides),), (1,)).clone().as_strided(shape, strides)


def _overlapped(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor | None:
    """A copy in which elements share memory, if those that would are equal."""
    size = span(tensor.shape, strides)
    places = torch.arange(size, device=tensor.device).as_strided(tensor.shape, strides)
    copy = tensor.new_empty(size).index_put_((places,), tensor).as_strided(tensor.shape, strides)
    return copy if torch.isclose(copy, tensor, 0, 0, equal_nan=True).all() else None


class Device:
    """Read by python/native/device.cpp."""

    def __init__(self, device: torch.device) -> None:
        # These allocate and view without the dispatcher, which would cost more than a launch.
        direct = torch._C._dynamo.guards
        self.device = device
        self.exchange_api = torch.Tensor.__dlpack_c_exchange_api__
        self.dtypes = tuple(TORCH_DTYPES.values())
        self.view = direct._reinterpret_tensor  # type: ignore[attr-defined]
        self.allocate = getattr(direct, f"_empty_strided_{device.type}")
        self.is_sole_owner = is_sole_owner
        self.threads = torch.get_num_threads
        self.index = ON_CPU
        self.stream = self.exchange = self.restore = None
        if device.type != "cpu":
            torch.get_device_module(device).init()
            self.index = device.index
            # A CUstream, or the address of a sycl::queue.
            self.stream = getattr(torch._C, f"_{device.type}_getCurrentRawStream")
            self.exchange = getattr(torch._C, f"_{device.type}_exchangeDevice")
            self.restore = getattr(torch._C, f"_{device.type}_maybeExchangeDevice")

    @staticmethod
    def tracked_view(
        base: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> torch.Tensor:
        """Like `view`, but autograd notices when it changes through `base`, and the reverse."""
        return base.as_strided(shape, strides, base.storage_offset() + offset).detach()

    def scratch(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    @staticmethod
    def warn(message: str) -> None:
        if (noted := _NOTED.get()) is not None:
            noted.append(message)
        warnings.warn(f"rabbet: {message}", RuntimeWarning, stacklevel=2)

    def conform(
        self,
        tensor: torch.Tensor,
        dtype: torch.dtype,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        index: int,
        role: str,
    ) -> torch.Tensor:
        """An aligned copy with the strides that a plan was made for."""
        device = torch.device("cpu") if index == ON_CPU else self.device
        if (tensor.dtype, tensor.shape, tensor.device) != (dtype, shape, device):
            raise Error(
                f"{role} is {tensor.dtype} {list(tensor.shape)} on {tensor.device}, but the graph "
                f"was traced with {dtype} {list(shape)} on {device}. If a parameter was changed "
                "through .data, call torch.compiler.reset(); if this is a custom operation, make "
                "its fake implementation agree with the real one"
            )
        if not may_overlap(shape, strides):
            return torch.empty_strided(shape, strides, dtype=dtype, device=device).copy_(tensor)
        if all(n == 1 or a == b for n, a, b in zip(shape, strides, tensor.stride(), strict=True)):
            return copy_with_strides(tensor).as_strided(shape, strides)
        # A hook on saved tensors may hand back an expanded tensor with all its elements stored.
        if (copy := _overlapped(tensor, strides)) is not None:
            return copy
        raise Error(
            f"{role} has strides {list(tensor.stride())}, but the graph was traced with "
            f"{list(strides)}, under which elements share memory. Call torch.compiler.reset()"
        )
