"""Arithmetic, comparisons, logic and changes of dtype."""

import functools
import math
from collections.abc import Callable

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from rabbet._native import DType, MapOp
from rabbet.dtypes import DTYPES, TORCH_DTYPES, is_float
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, has_pointwise_tag, lowers

aten = torch.ops.aten
prims = torch.ops.prims


def _primitive(kind: MapOp, op: Operation, first: Operand, *rest: Operand) -> Expr:
    return op.typed(first).map(kind, *rest)


def _function(kind: MapOp, op: Operation, first: Operand, *rest: Operand) -> Expr:
    """A plan stores a function's values before it broadcasts them. In 16 bits that would give every
    term of a sum the same error."""
    count = op.results[0].numel()
    is_broadcast = any(
        has_pointwise_tag(user)
        and isinstance(result := user.meta.get("val"), torch.Tensor)
        and statically_known_true(result.numel() > count)
        for user in op.node.users
    )
    return (op.wide(first) if is_broadcast else op.typed(first)).map(kind, *rest)


_FUNCTIONS = """
    sqrt rsqrt hypot exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2
    sinh cosh tanh asinh acosh atanh erf erfc lgamma
"""
for _name in _FUNCTIONS.split():
    lowers(getattr(aten, _name).default)(functools.partial(_function, MapOp[_name]))
for _kind, _targets in {
    MapOp.neg: [aten.neg.default],
    MapOp.abs: [aten.abs.default],
    MapOp.sigmoid: [aten.sigmoid.default],
    MapOp.max: [aten.maximum.default],
    MapOp.min: [aten.minimum.default],
    MapOp.rem: [aten.fmod.Tensor, aten.fmod.Scalar],
    MapOp.bit_not: [aten.bitwise_not.default],
    MapOp.bit_and: [aten.bitwise_and.Tensor, aten.bitwise_and.Scalar],
    MapOp.bit_or: [aten.bitwise_or.Tensor, aten.bitwise_or.Scalar],
    MapOp.bit_xor: [aten.bitwise_xor.Tensor, aten.bitwise_xor.Scalar],
}.items():
    lowers(*_targets)(functools.partial(_primitive, _kind))


def _to_whole(kind: MapOp, _op: Operation, x: Expr) -> Expr:
    return x.map(kind) if is_float(x.dtype) else x


for _name in ("floor", "ceil", "trunc", "round"):
    lowers(getattr(aten, _name).default)(functools.partial(_to_whole, MapOp[_name]))


def _compare(relation: Callable[[Expr, Operand], Expr], op: Operation, a: Expr, b: Operand) -> Expr:
    traced = map_arg(op.node.args, lambda node: node.meta["val"])
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    _, common = elementwise_dtypes(*traced, type_promotion_kind=kind)
    return relation(a.to(DTYPES[common]), b)


for _packet, _relation in {
    aten.eq: Expr.eq,
    aten.ne: Expr.ne,
    aten.lt: Expr.__lt__,
    aten.le: Expr.__le__,
    aten.gt: Expr.__gt__,
    aten.ge: Expr.__ge__,
}.items():
    lowers(_packet.Tensor, _packet.Scalar)(functools.partial(_compare, _relation))


def truth(x: Expr) -> Expr:
    return x if x.dtype == DType.boolean else x.ne(0)


def _logical(kind: MapOp, _op: Operation, first: Expr, *rest: Expr) -> Expr:
    return truth(first).map(kind, *map(truth, rest))


for _name in ("not", "and", "or", "xor"):
    lowers(getattr(aten, f"logical_{_name}").default)(
        functools.partial(_logical, MapOp[f"bit_{_name}"])
    )


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(op: Operation, a: Operand, b: Operand, alpha: Operand = 1) -> Expr:
    return op.typed(a) + b if alpha == 1 else op.wide(a) + op.wide(b) * op.factor(alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(op: Operation, a: Operand, b: Operand, alpha: Operand = 1) -> Expr:
    return op.typed(a) - b if alpha == 1 else op.wide(a) - op.wide(b) * op.factor(alpha)


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(op: Operation, a: Operand, b: Operand, alpha: Operand = 1) -> Expr:
    return sub(op, b, a, alpha)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def mul(op: Operation, a: Operand, b: Operand) -> Expr:
    return op.typed(a) * b


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
@lowers(aten.true_divide.Tensor)  # as PyTorch traces a quotient of Python numbers that change
def div(op: Operation, a: Operand, b: Operand, rounding_mode: str | None = None) -> Expr:
    if rounding_mode == "floor":
        return floor_divide(op, a, b)
    if rounding_mode == "trunc" and is_float(op.dtype):
        # Eager rounds the quotient.
        return _quotient(op, op.wide(a), b).cast(op.dtype).map(MapOp.trunc)
    return _quotient(op, op.typed(a), b)


def _quotient(op: Operation, a: Expr, b: Operand) -> Expr:
    """On a GPU, eager multiplies by the reciprocal of a divisor that the CPU holds.

    That is often one bit off. Where the quotient is a scale for quantizing, the bit decides which
    way each tie rounds, and values of few bits have many ties.
    """
    divisor = op.node.args[1]
    traced = divisor.meta["val"] if isinstance(divisor, torch.fx.Node) else divisor
    is_cpu_scalar = not isinstance(traced, torch.Tensor) or op.tensors.on_host(traced)
    is_eagers_own = op.for_gpu and not op.within and not op.tensors.on_host(op.results[0])
    if not (is_eagers_own and is_cpu_scalar and is_float(a.dtype)):
        return a / b
    return a * (1 / b if isinstance(b, int | float) and b != 0 else 1 / op.wide(b))


@lowers(aten.floor_divide.default, aten.floor_divide.Scalar)
def floor_divide(op: Operation, a: Operand, b: Operand) -> Expr:
    return Expr(op.graph, op.graph.floor_divide(op.typed(a).value, op.typed(b).value))


@lowers(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(op: Operation, a: Operand, b: Operand) -> Expr:
    return Expr(op.graph, op.graph.remainder(op.typed(a).value, op.typed(b).value))


@lowers(aten.reciprocal.default)
def reciprocal(op: Operation, x: Expr) -> Expr:
    return 1 / op.typed(x)


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return x if exponent else x.like(1).expand(x.shape)
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(op: Operation, base: Operand, exponent: Operand) -> Expr:
    x = op.wide(base)
    if not is_float(op.dtype):
        if not isinstance(exponent, int) or exponent < 0:
            raise Declined("it raises integers to a power that may be negative")
        return _whole_power(x, exponent)
    # Eager singles out the same exponents, and they differ from pow at zero and infinity.
    if isinstance(exponent, int | float):
        if exponent in (0, 1, 2, 3):
            return _whole_power(x, int(exponent))
        if exponent in (-1, -2):
            return 1 / _whole_power(x, -int(exponent))
        if exponent in (0.5, -0.5):
            return x.map(MapOp.sqrt if exponent > 0 else MapOp.rsqrt)
    return x.map(MapOp.pow, exponent)


@lowers(aten.sign.default, aten.sgn.default)
def sign(op: Operation, x: Expr) -> Expr:
    return x if op.dtype == DType.boolean else op.typed(x > 0) - (x < 0)


def _unless_nan(kind: MapOp, op: Operation, a: Expr, b: Expr) -> Expr:
    a, b = op.typed(a), op.typed(b)
    return a.map(kind, b).unless(a.ne(a), b).unless(b.ne(b), a)


lowers(aten.fmax.default)(functools.partial(_unless_nan, MapOp.max))
lowers(aten.fmin.default)(functools.partial(_unless_nan, MapOp.min))


@lowers(aten.angle.default)
def angle(op: Operation, x: Expr) -> Expr:
    x = op.typed(x)
    return op.rounded(math.pi).where(x < 0, 0).unless(x.ne(x), x)


@lowers(aten.isnan.default)
def isnan(_op: Operation, x: Expr) -> Expr:
    return x.ne(x)


@lowers(aten.isinf.default)
def isinf(op: Operation, x: Expr) -> Expr:
    if x.dtype == DType.f8e4m3 or not is_float(x.dtype):
        return op.typed(False).expand(x.shape)
    return abs(x).eq(math.inf)


@lowers(aten.nan_to_num.default)
def nan_to_num(
    op: Operation,
    x: Expr,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Expr:
    if not is_float(x.dtype):
        return x
    limits = torch.finfo(TORCH_DTYPES[x.dtype])
    return (
        x.unless(x.ne(x), op.rounded(0 if nan is None else nan))
        .unless(x.eq(math.inf), op.rounded(limits.max if posinf is None else posinf))
        .unless(x.eq(-math.inf), op.rounded(limits.min if neginf is None else neginf))
    )


@lowers(aten.where.self)
def where(op: Operation, condition: Expr, a: Expr, b: Expr) -> Expr:
    return a.cast_if_needed(op.dtype).where(truth(condition), b.cast_if_needed(op.dtype))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(op: Operation, x: Expr, mask: Expr, value: Operand) -> Expr:
    return x.unless(mask, op.rounded(value))


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor)
def clamp(op: Operation, x: Expr, low: Operand | None = None, high: Operand | None = None) -> Expr:
    x = op.typed(x)
    x = x if low is None else x.at_least(op.rounded(low))
    return x if high is None else x.at_most(op.rounded(high))


@lowers(aten.clamp_max.default, aten.clamp_max.Tensor)
def clamp_max(op: Operation, x: Expr, high: Operand) -> Expr:
    return clamp(op, x, None, high)


@lowers(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(op: Operation, start: Expr, end: Expr, weight: Operand) -> Expr:
    a, b, w = op.wide(start), op.wide(end), op.wide(weight)
    # From the nearer end, so that weights of 0 and 1 are exact.
    return (a + w * (b - a)).where(abs(w) < 0.5, b - (b - a) * (1 - w))


@lowers(aten.addcmul.default)
def addcmul(op: Operation, x: Expr, a: Expr, b: Expr, value: Operand = 1) -> Expr:
    return op.wide(x) + op.wide(a).scaled(value) * b


@lowers(aten.addcdiv.default)
def addcdiv(op: Operation, x: Expr, a: Expr, b: Expr, value: Operand = 1) -> Expr:
    return op.wide(x) + op.wide(a).scaled(value) / b


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def to_copy(op: Operation, x: Operand, *_dtype: object, **_options: object) -> Expr:
    """Under `vmap` a Python number may be converted."""
    return op.rounded(x)


@lowers(aten.clone.default, aten.lift_fresh_copy.default, aten.alias_copy.default)
def clone(_op: Operation, x: Expr, **_layout: object) -> Expr:
    """A value has no layout until an output or a host call needs one."""
    return x


@lowers(aten.copy.default)
def copy(op: Operation, _destination: Expr, source: Operand, _non_blocking: bool = False) -> Expr:
    return op.rounded(source).expand(op.shape)
