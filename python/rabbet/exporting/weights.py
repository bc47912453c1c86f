"""The constant tensors of all a package's graphs, each stored once."""

import torch

from rabbet.device import span

Tensor = torch.Tensor


def _memory_of(tensor: Tensor) -> Tensor:
    """The graph has the tensor's strides, so one that is not contiguous is stored as it lies."""
    tensor = tensor.detach()
    if tensor.is_contiguous():
        return tensor
    return tensor.as_strided((span(tensor.shape, tensor.stride()),), (1,))


def _layout_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.device, tensor.dtype, tensor.shape, tensor.stride()


def _bytes_of(tensor: Tensor) -> Tensor:
    memory = _memory_of(tensor)
    return memory.as_strided((memory.numel(),), (1,)).view(torch.uint8)


class Weights:
    def __init__(self, input_names: set[str]) -> None:
        self._input_names = input_names
        self._tensors: dict[str, Tensor] = {}
        self._names: dict[tuple[object, ...], str] = {}  # by their place, so tied weights are one
        self._constants: list[str] = []

    def add(self, tensor: Tensor, name: str | None) -> str:
        """Returns the name to read it by. A constant that tracing has made comes with none."""
        place = tensor.data_ptr(), *_layout_of(tensor)
        if place in self._names:
            return self._names[place]
        if name is None and (equal := self._equal_constant(tensor)):
            return equal
        unique = name or f"constant.{len(self._constants)}"
        while unique in self._tensors or unique in self._input_names:
            unique += "_"
        if name is None:
            self._constants.append(unique)
        self._names[place] = unique
        self._tensors[unique] = tensor
        return unique

    def _equal_constant(self, tensor: Tensor) -> str | None:
        for name in self._constants:
            other = self._tensors[name]
            if _layout_of(other) == _layout_of(tensor) and _bytes_of(other).equal(
                _bytes_of(tensor)
            ):
                return name
        return None

    def on_host(self) -> dict[str, Tensor]:
        return {name: _memory_of(tensor).cpu() for name, tensor in self._tensors.items()}
