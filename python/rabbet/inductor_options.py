"""Inductor's options, so that a call of `torch.compile` needs only its back end changed."""

import functools
from collections.abc import Callable, Mapping

import torch._inductor

from rabbet._native import Error
from rabbet.device import Device

Settings = dict[str, object]  # Rabbet's options, by name


def _tuning_fully(is_on: bool) -> Settings:
    return {"tune": "full"} if is_on else {}


def _choices_for(backends: str) -> Settings:
    names = {name.strip().upper() for name in backends.split(",")}
    if "ATEN" not in names:
        return {"choices": "template"}
    return {"choices": "library"} if names == {"ATEN"} else {}


# The type of each option that has a meaning here, and what it sets. A later row overrules.
_MEANINGS: dict[str, tuple[type, Callable[..., Settings]]] = {
    "triton.cudagraphs": (bool, lambda is_on: {"cuda_graphs": is_on}),
    "max_autotune": (bool, _tuning_fully),
    "max_autotune_gemm": (bool, _tuning_fully),
    "max_autotune_pointwise": (bool, _tuning_fully),
    "coordinate_descent_tuning": (bool, _tuning_fully),
    "deterministic": (bool, lambda is_on: {"tune": "off"} if is_on else {}),
    "max_autotune_gemm_backends": (str, _choices_for),
    "fallback_random": (bool, lambda is_on: {"random": "eager" if is_on else "fused"}),
    "fx_graph_cache": (bool, lambda is_on: {"trace_cache": is_on}),
    "force_disable_caches": (bool, lambda is_on: {"trace_cache": False} if is_on else {}),
}


@functools.cache
def inductor_names() -> frozenset[str]:
    return frozenset((*torch._inductor.list_options(), *_MEANINGS))


def is_inductors(name: str) -> bool:
    return name.replace("-", "_") in inductor_names()


@functools.cache
def _warn_once_of(name: str) -> None:
    Device.warn(f'Inductor\'s option "{name}" has no meaning here, and is ignored')


def settings_for(options: Mapping[str, object]) -> Settings:
    """What these options of Inductor's mean to Rabbet."""
    given = {name.replace("-", "_"): value for name, value in options.items()}
    for name in given:
        if name not in _MEANINGS:
            _warn_once_of(name)
    settings: Settings = {}
    for name, (kind, meaning) in _MEANINGS.items():
        if name not in given:
            continue
        if not isinstance(given[name], kind):
            raise Error(f"option {name} cannot be {given[name]!r}; use a {kind.__name__}")
        settings |= meaning(given[name])
    return settings
