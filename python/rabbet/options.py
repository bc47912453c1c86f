"""Turns `torch.compile`'s mode and options, and PyTorch's own settings, into the core's options."""

import functools
import importlib.util
import pathlib
from collections.abc import Mapping

import torch

from rabbet._native import Error, Options

_TUNE_OF_MODE = {
    "default": "fast",
    "reduce-overhead": "fast",
    "max-autotune": "full",
    "max-autotune-no-cudagraphs": "full",
}


class ParsedOptions(Options):
    """The core's options, and those that only concern PyTorch's side."""

    fuses_random = False
    replays = False


def parse_options(mode: str | None, options: Mapping[str, object] | None) -> ParsedOptions:
    """An empty target stands for the tensors' device."""
    named = dict(options or {})
    # `torch.compile` refuses a mode together with options, so the mode may be one of them.
    if (mode := str(named.pop("mode", mode or "default"))) not in _TUNE_OF_MODE:
        raise Error(f"unknown mode {mode!r}; the modes are {', '.join(_TUNE_OF_MODE)}")
    parsed = ParsedOptions()
    parsed.target = ""
    parsed.set("tune", _TUNE_OF_MODE[mode])
    parsed.replays = mode == "reduce-overhead"
    for name, value in named.items():
        if name != "random":
            parsed.set(name, str(value))
        elif value in ("eager", "fused"):
            parsed.fuses_random = value == "fused"
        else:
            raise Error(f'option random cannot be "{value}"; use one of "eager", "fused"')
    return parsed


@functools.cache
def _nvidia_folders() -> list[str]:
    """Where the CUDA libraries that came with PyTorch are."""
    package = importlib.util.find_spec("nvidia")
    roots = (package.submodule_search_locations or []) if package else []
    return [str(folder) for root in roots for folder in sorted(pathlib.Path(root).glob("*/lib"))]


@functools.cache
def _sycl_cutlass_folders() -> list[str]:
    """Where the package sycl-tla keeps the library's sources."""
    package = importlib.util.find_spec("cutlass_library")
    roots = (package.submodule_search_locations or []) if package else []
    return [str(pathlib.Path(root, "source")) for root in roots]


def _target_on(device: torch.device, named: str) -> str:
    if named == "sycl" or (not named and device.type == "xpu"):
        return "sycl:cpu" if device.type == "cpu" else "sycl:gpu"
    return named or device.type


def options_on(device: torch.device, parsed: Options) -> Options:
    options = Options(parsed)
    options.target = _target_on(device, parsed.target)
    options.device_index = device.index or 0
    options.allow_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    options.library_folders = _nvidia_folders() + _sycl_cutlass_folders()
    return options


def device_type_of(options: Options) -> str:
    """Of the tensors that the target's kernels can reach."""
    name, _, architecture = options.target.partition(":")
    if name == "sycl":
        return "cpu" if architecture == "cpu" else "xpu"
    return name


def is_for_gpu(options: Options) -> bool:
    """Whether its kernels are a GPU's, as SYCL's are even on the CPU device."""
    return not options.target.startswith("cpu")
