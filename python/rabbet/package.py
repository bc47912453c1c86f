"""`rabbet.load`: runs an exported package on PyTorch's tensors."""

import json
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from rabbet import _native
from rabbet._native import DType, Error
from rabbet.arguments import CALLING_KEY, Calling
from rabbet.device import Device
from rabbet.dtypes import DTYPES, TORCH_DTYPES
from rabbet.options import nvidia_folders

_ALIGNMENT = 16


def lend(tensors: Mapping[str, torch.Tensor]) -> dict[str, tuple[DType, torch.Size, int]]:
    """Contiguous tensors as the native module takes them. The caller keeps them alive."""
    return {name: (DTYPES[x.dtype], x.shape, x.data_ptr()) for name, x in tensors.items()}


class Package:
    """A loaded package. Calling it gives what the model gave, with no gradients."""

    def __init__(self, native: _native.Package, device: torch.device) -> None:
        self._native = native
        self._lent = _native.LentDevice(Device(device))
        self.device = device
        self.target: str = native.target
        # For each tensor that it takes: the dtype, and the least and most of each extent.
        self.inputs = {name: (TORCH_DTYPES[dtype], shape) for name, dtype, shape in native.inputs}
        if stored := native.metadata.get(CALLING_KEY):
            self._calling = Calling(**json.loads(stored))
        else:
            self._calling = Calling(list(self.inputs), None, results=native.output_names)
        self._structure = _structure_of(self._calling)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = {}
        for name, value in self._calling.named_leaves(args, kwargs).items():
            if name not in self._calling.fixed_inputs:
                inputs[name] = self._readable(name, value)
            elif repr(value) != (fixed := self._calling.fixed_inputs[name]):
                raise Error(f"the argument '{name}' was exported as {fixed}, and cannot change")
        lent = lend(inputs)
        outputs = {
            name: torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=self.device)
            for name, (dtype, shape) in self._native.outputs_for(lent).items()
        }
        self._native.run_into(lent, lend(outputs), self._lent)
        known = self._calling.fixed_results | outputs
        if self._structure is None:
            return {name: known[name] for name in self._calling.results}
        return pytree.tree_unflatten(
            [known[name] for name in self._calling.results], self._structure
        )

    def _readable(self, name: str, value: object) -> torch.Tensor:
        """The tensor, or a copy if kernels cannot read it where it lies."""
        if name not in self.inputs:
            raise Error(f"the package has no input '{name}'; it has {', '.join(self.inputs)}")
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            raise Error(f"the input '{name}' must be a tensor, not {type(value).__name__}")
        assert isinstance(value, torch.Tensor)
        if value.device != self.device:
            raise Error(
                f"the input '{name}' is on {value.device}, but the package runs on {self.device}"
            )
        if value.dtype not in DTYPES or value.layout != torch.strided or value.is_nested:
            raise Error(f"the input '{name}' must be a dense tensor of {self.inputs[name][0]}")
        if value.is_contiguous() and not value.is_neg() and value.data_ptr() % _ALIGNMENT == 0:
            return value
        return torch.empty(value.shape, dtype=value.dtype, device=self.device).copy_(value.detach())


def _structure_of(calling: Calling) -> pytree.TreeSpec | None:
    """None if the package has none, or if a class in it has not been imported."""
    try:
        return pytree.treespec_loads(calling.result_structure) if calling.result_structure else None
    except NotImplementedError:
        return None


def load(path: str | os.PathLike[str], device: str | torch.device | None = None) -> Package:
    """Loads what `rabbet.export` wrote. It holds native code, so load only a file that you trust.

    `device` picks one of several GPUs; the default is the current one.
    """
    wanted = None if device is None else torch.device(device)
    index = None if wanted is None else wanted.index
    if index is None:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    native = _native.Package(path, index, nvidia_folders())
    kind = native.target.partition(":")[0]
    if wanted is not None and wanted.type != kind:
        raise Error(f"{os.fspath(path)} is a package for {native.target}, not for {wanted}")
    return Package(native, torch.device(kind, index) if kind == "cuda" else torch.device(kind))
