"""Forward-mode differentiation, whose tangents compiled kernels would drop."""

import functools
from collections.abc import Callable
from typing import Any

from torch.autograd import forward_ad

from rabbet.device import Device


def _call(compiled: Callable[..., Any], uncompiled: Callable[..., Any], *arguments: Any) -> Any:
    if forward_ad._current_level < 0:
        return compiled(*arguments)
    Device.warn("forward-mode differentiation is on, so PyTorch runs this call")
    return uncompiled(*arguments)


def keep_tangents(
    compiled: Callable[..., Any], uncompiled: Callable[..., Any]
) -> Callable[..., Any]:
    """Runs `uncompiled` for calls inside `forward_ad.dual_level()`. It pickles if they do."""
    return functools.partial(_call, compiled, uncompiled)
