"""The commonest activations and gradients, for which tracing a decomposition takes too long."""

import math

import torch

from rabbet._native import MapOp
from rabbet.lowering.expr import Expr, Operand
from rabbet.lowering.operation import Operation, lowers

aten = torch.ops.aten


@lowers(aten.relu.default)
def relu(op: Operation, x: Expr) -> Expr:
    return x.new(op.graph.relu(x.value))


def _is_cut_off(op: Operation, x: Expr, limit: Operand) -> Expr:
    """Eager rounds the limit to a 16-bit dtype on a GPU, but not on the CPU."""
    is_exact = isinstance(limit, int | float) and limit == 0
    return x <= limit if op.for_gpu or is_exact else x.cast(x.dtype).widen() <= limit


@lowers(aten.threshold.default)
def threshold(op: Operation, x: Expr, limit: Operand, value: Operand) -> Expr:
    return x.unless(_is_cut_off(op, x, limit), op.rounded(value))


@lowers(aten.threshold_backward.default)
def threshold_backward(op: Operation, gradient: Expr, x: Expr, limit: Operand) -> Expr:
    return op.typed(gradient).unless(_is_cut_off(op, x, limit), 0)


@lowers(aten.gelu.default)
def gelu(op: Operation, x: Expr, approximate: str = "none") -> Expr:
    return x.new(op.graph.gelu(x.value, approximate == "tanh"))


@lowers(aten.gelu_backward.default)
def gelu_backward(op: Operation, gradient: Expr, x: Expr, approximate: str = "none") -> Expr:
    x = op.wide(x)
    if approximate == "tanh":
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        t = (x * (x * x * (scale * cubic) + scale)).map(MapOp.tanh)
        inner_slope = x * x * (3 * scale * cubic) + scale
        return (t + 1 + x * (1 - t * t) * inner_slope) * 0.5 * gradient
    cumulative = ((x * math.sqrt(0.5)).map(MapOp.erf) + 1) * 0.5
    density = (x * x * -0.5).exp() * (1 / math.sqrt(2 * math.pi))
    return (cumulative + x * density) * gradient


@lowers(aten.silu.default)
def silu(op: Operation, x: Expr) -> Expr:
    return x.new(op.graph.silu(x.value))


@lowers(aten.silu_backward.default)
def silu_backward(op: Operation, gradient: Expr, x: Expr) -> Expr:
    x = op.wide(x)
    s = x.sigmoid()
    return s * gradient * (x * (1 - s) + 1)


@lowers(aten.sigmoid_backward.default)
def sigmoid_backward(op: Operation, gradient: Expr, output: Expr) -> Expr:
    y = op.wide(output)
    return (1 - y) * gradient * y


@lowers(aten.tanh_backward.default)
def tanh_backward(op: Operation, gradient: Expr, output: Expr) -> Expr:
    y = op.wide(output)
    return (1 - y * y) * gradient


@lowers(aten.native_dropout_backward.default)
def dropout_backward(op: Operation, gradient: Expr, mask: Expr, scale: Operand) -> Expr:
    return op.wide(gradient) * mask * scale
