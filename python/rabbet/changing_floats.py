"""Lets a Python float, such as a learning rate, change from call to call without a new trace.

Dynamo makes a float that has changed symbolic. PyTorch keeps it so only where it is an operand of
plain arithmetic, and otherwise traces again for each value. These decompositions take it out of the
other places where optimizers put it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import get_computation_dtype

aten = torch.ops.aten
Tensor = torch.Tensor


def _as_tensor(number: object, tensors: Sequence[object]) -> Tensor | None:
    """A symbolic float as a CPU scalar, if these are tensors of one floating-point dtype."""
    if not isinstance(number, torch.SymFloat):
        return None
    floats = [x for x in tensors if isinstance(x, Tensor) and x.is_floating_point()]
    if len(floats) < len(tensors) or len({x.dtype for x in floats}) != 1:
        return None
    one = torch.ones((), dtype=torch.float64, device="cpu")
    scalar: Tensor = aten.mul.Tensor(one, number).to(get_computation_dtype(floats[0].dtype))
    return scalar


def _with_dtypes_of(xs: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """The scalar, unlike the float, promotes a 16-bit tensor that has no axes."""
    return [result.to(x.dtype) for x, result in zip(xs, results, strict=True)]


def _each_with(operation: Callable[..., Any], xs: Sequence[Tensor], number: object) -> Any:
    scalar = _as_tensor(number, xs)
    return NotImplemented if scalar is None else _with_dtypes_of(xs, operation(xs, scalar))


def _add(x: Tensor, y: Tensor, alpha: object = 1) -> Any:
    scalar = _as_tensor(alpha, (x, y))
    return NotImplemented if scalar is None else (x + y * scalar).to(x.dtype)


def _add_each(xs: Sequence[Tensor], ys: Sequence[Tensor], alpha: object = 1) -> Any:
    scalar = _as_tensor(alpha, (*xs, *ys))
    if scalar is None:
        return NotImplemented
    return _with_dtypes_of(xs, aten._foreach_add.List(xs, aten._foreach_mul.Tensor(ys, scalar)))


def _add_scaled(
    operation: Callable[..., Any], x: Tensor, a: Tensor, b: Tensor, value: object = 1
) -> Any:
    scalar = _as_tensor(value, (x, a, b))
    return NotImplemented if scalar is None else operation(x, a * scalar, b).to(x.dtype)


def _add_scaled_each(
    operation: Callable[..., Any],
    xs: Sequence[Tensor],
    firsts: Sequence[Tensor],
    seconds: Sequence[Tensor],
    value: object = 1,
) -> Any:
    scalar = _as_tensor(value, (*xs, *firsts, *seconds))
    if scalar is None:
        return NotImplemented
    return _with_dtypes_of(xs, operation(xs, aten._foreach_mul.Tensor(firsts, scalar), seconds))


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.add.Tensor: _add,
    aten._foreach_add.List: _add_each,
    aten._foreach_mul.Scalar: functools.partial(_each_with, aten._foreach_mul.Tensor),
    aten._foreach_div.Scalar: functools.partial(_each_with, aten._foreach_div.Tensor),
    **{
        operation: functools.partial(_add_scaled, operation)
        for operation in (aten.addcmul.default, aten.addcdiv.default)
    },
    **{
        operation: functools.partial(_add_scaled_each, operation)
        for operation in (aten._foreach_addcmul.Scalar, aten._foreach_addcdiv.Scalar)
    },
}


def decompositions_for_floats(module: torch.fx.GraphModule) -> dict[Any, Callable[..., Any]]:
    """For one of Dynamo's graphs. There are none unless it has a symbolic float."""
    values = (node.meta.get("example_value") for node in module.graph.nodes)
    return _DECOMPOSITIONS if any(isinstance(x, torch.SymFloat) for x in values) else {}
