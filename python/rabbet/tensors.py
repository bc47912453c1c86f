"""Which of PyTorch's tensors a graph can hold, and how it describes them."""

import torch

from rabbet._native import Graph, TensorSpec
from rabbet.device import may_overlap
from rabbet.dtypes import DTYPES
from rabbet.sizes import Size, SizeVariables, Symbols, examples


class Tensors(SizeVariables):
    def __init__(self, graph: Graph, symbols: Symbols, device: torch.device) -> None:
        super().__init__(graph, symbols)
        self.device = device

    def obstacle(self, tensor: torch.Tensor) -> str | None:
        """What keeps the tensor out of the graph, as in "an operand is ..."."""
        if tensor.layout != torch.strided or tensor.is_nested:
            return "a nested tensor" if tensor.is_nested else f"laid out as {tensor.layout}"
        if tensor.dtype not in DTYPES:
            return f"of {tensor.dtype}"
        if tensor.device != self.device and not (self.on_host(tensor) and tensor.dim() == 0):
            return f"on {tensor.device} while the graph runs on {self.device}"
        if tensor.is_neg() or tensor._is_zerotensor():
            return "a tensor whose memory does not hold its values"
        if not self._symbols.determine((*tensor.shape, *tensor.stride())):
            return "of a size that depends on data"
        return None

    def on_host(self, tensor: object) -> bool:
        """Whether it is a CPU tensor in a GPU's graph."""
        return (
            isinstance(tensor, torch.Tensor)
            and tensor.device.type == "cpu"
            and self.device.type != "cpu"
        )

    def shape(self, tensor: torch.Tensor) -> list[Size]:
        return self.sizes(tensor.shape)

    def strides(self, tensor: torch.Tensor) -> list[Size]:
        return self.sizes(tensor.stride())

    def overlaps(self, tensor: torch.Tensor) -> bool:
        return may_overlap(examples(self.shape(tensor)), examples(self.strides(tensor)))

    def writable_strides(self, tensor: torch.Tensor) -> list[Size]:
        """Eager's strides, unless elements would share memory. None at all means contiguous."""
        return [] if self.overlaps(tensor) else self.strides(tensor)

    def spec(self, tensor: torch.Tensor, strides: list[Size]) -> TensorSpec:
        return TensorSpec(DTYPES[tensor.dtype], self.shape(tensor), strides, self.on_host(tensor))
