"""Operations on the bits of a number: `view(dtype)`, signs, exponents and neighbours."""

import dataclasses
import math

import torch
from torch.fx import Node

from rabbet._native import DType, MapOp
from rabbet.dtypes import TORCH_DTYPES, compute_type, is_float
from rabbet.host_call import keeps_operands
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import Operation, has_pointwise_tag, lowers
from rabbet.lowering.views import is_view, root_of

aten = torch.ops.aten

_INTEGERS = {8: DType.i8, 16: DType.i16, 32: DType.i32, 64: DType.i64}


@dataclasses.dataclass(frozen=True)
class _Format:
    """A float's bits: the sign, the exponent, and then the fraction."""

    width: int
    fraction_bits: int

    @property
    def sign(self) -> int:
        return 1 << (self.width - 1)

    @property
    def bias(self) -> int:
        return (1 << (self.width - self.fraction_bits - 2)) - 1

    @property
    def exponent_mask(self) -> int:
        return self.sign - (1 << self.fraction_bits)

    @property
    def least_subnormal(self) -> float:
        return math.ldexp(1, 1 - self.bias - self.fraction_bits)


def _width(dtype: DType) -> int:
    return 8 * TORCH_DTYPES[dtype].itemsize


def _format(dtype: DType) -> _Format:
    fraction_bits = {DType.f8e4m3: 3, DType.f8e5m2: 2, DType.f16: 10, DType.bf16: 7, DType.f32: 23}
    return _Format(_width(dtype), fraction_bits.get(dtype, 52))


_F32 = _format(DType.f32)


def _bit_cast(x: Expr) -> Expr:
    return x.map(MapOp.bit_cast)


def _encoded(x: Expr) -> Expr:
    """The bits of a narrow float, in the low end of an i32."""
    narrow = _format(x.dtype)
    wide = x.cast(x.dtype).widen()
    bits = _bit_cast(wide)
    if x.dtype == DType.bf16:
        return bits >> 16
    size = bits & (_F32.sign - 1)
    leading = size >> (_F32.fraction_bits - narrow.fraction_bits)
    normal = leading - ((_F32.bias - narrow.bias) << narrow.fraction_bits)
    is_subnormal = normal < 1 << narrow.fraction_bits
    subnormal = (abs(wide).where(is_subnormal, 0) * (1 / narrow.least_subnormal)).cast(DType.i32)
    special = (leading | narrow.sign - 1 if x.dtype == DType.f8e4m3 else leading) & narrow.sign - 1
    code = subnormal.where(is_subnormal, normal).where(size < _F32.exponent_mask, special)
    return code | (bits >> (32 - narrow.width)) & narrow.sign


def _decoded(bits: Expr, dtype: DType) -> Expr:
    """The f32 that has the value of the narrow float in the low end of each i32."""
    narrow = _format(dtype)
    if dtype == DType.bf16:
        return _bit_cast(bits << 16)
    code = bits & narrow.sign - 1
    leading = code << (_F32.fraction_bits - narrow.fraction_bits)
    normal = leading + ((_F32.bias - narrow.bias) << _F32.fraction_bits)
    subnormal = _bit_cast(code.cast(DType.f32) * narrow.least_subnormal)
    # f8e4m3 has no infinity, and uses all codes but the last for numbers.
    is_finite = code < (narrow.sign - 1 if dtype == DType.f8e4m3 else narrow.exponent_mask)
    finite = subnormal.where(code < 1 << narrow.fraction_bits, normal)
    size = finite.where(is_finite, leading | _F32.exponent_mask)
    return _bit_cast(size | (bits & narrow.sign) << (32 - narrow.width))


def _to_bits(x: Expr) -> Expr:
    """The signed integer of the same width with the same bits."""
    if is_float(x.dtype):
        bits = _bit_cast(x) if compute_type(x.dtype) == x.dtype else _encoded(x)
        return bits.cast(_INTEGERS[_width(x.dtype)])
    return x.cast(_INTEGERS[_width(x.dtype)])


def _from_bits(bits: Expr, dtype: DType) -> Expr:
    if not is_float(dtype):
        return bits.cast(dtype)
    if compute_type(dtype) == dtype:
        return _bit_cast(bits)
    return _decoded(bits.cast(DType.i32), dtype).to(dtype)


def _needs_memory(view: Node) -> bool:
    """Whether a reader depends on the storage that the view shares with its base."""
    for user in view.users:
        if user.op == "output" or user.target is aten.as_strided.default:
            return True
        if is_view(user) or user.target is aten.view.dtype:
            if _needs_memory(user):
                return True
        elif keeps_operands(user):
            return True
    return False


def _may_hold_other_data(operand: Node) -> bool:
    """Kernels widen an f16 or an fp8 as they load it, which keeps no more of a NaN than that it is
    one. That matters where the bits were never a number, so only arithmetic's results are safe."""
    root = root_of(operand)
    source = root.target
    is_arithmetic = has_pointwise_tag(root) and source is not aten.clone.default
    is_cast = source in (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
    return not (
        is_arithmetic
        or is_cast
        or source in (aten.mm.default, aten.addmm.default, aten.bmm.default)
    )


@lowers(aten.view.dtype)
def view_as_dtype(op: Operation, x: Expr, _dtype: object) -> Expr:
    """For values that kernels compute with. `rabbet.boundary` views inputs and results in place."""
    if _needs_memory(op.node):
        raise Declined("its result must share memory with its operand")
    if x.dtype in (DType.f16, DType.f8e4m3, DType.f8e5m2) and _may_hold_other_data(
        op.node.all_input_nodes[0]
    ):
        raise Declined("a kernel would not keep the bits of its operand's NaNs")
    old, new = _width(x.dtype), _width(op.dtype)
    bits = _to_bits(x)
    if new < old:  # every target is little-endian
        pieces = bits.unsqueeze(-1) >> op.iota(old // new) * new
        bits = pieces.cast(_INTEGERS[new]).reshape(op.shape)
    elif new > old:
        pieces = bits.reshape([*op.shape, new // old]).cast(_INTEGERS[new]) & (1 << old) - 1
        bits = pieces.slice(-1, 0, 1)
        for position in range(1, new // old):
            bits = bits | pieces.slice(-1, position, 1) << position * old
        bits = bits.reshape(op.shape)
    return _from_bits(bits, op.dtype)


def _is_signed(x: Expr) -> Expr:
    return (_bit_cast(x.widen()) if is_float(x.dtype) else x) < 0


@lowers(aten.signbit.default)
def signbit(_op: Operation, x: Expr) -> Expr:
    return _is_signed(x)


@lowers(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(op: Operation, x: Expr, sign: Operand) -> Expr:
    size = abs(op.typed(x))
    return size.unless(_is_signed(op.typed(sign)), -size)


@lowers(aten.nextafter.default)
def nextafter(op: Operation, x: Expr, goal: Expr) -> Expr:
    x, goal = op.rounded(x), op.rounded(goal)
    bits = _to_bits(x)
    next_bits = (bits + 1).where((x < goal).eq(x > 0), bits - 1)
    least = copysign(op, x.like(_format(op.dtype).least_subnormal), goal)
    stepped = _from_bits(next_bits, op.dtype).unless(x.eq(0), least)
    return stepped.unless(x.eq(goal), goal).unless(x.ne(x) | goal.ne(goal), math.nan)


@lowers(aten.frexp.Tensor)
def frexp(_op: Operation, x: Expr) -> tuple[Expr, Expr]:
    x = x.cast(x.dtype).widen()
    wide = _format(x.dtype)
    is_tiny = abs(x) < math.ldexp(1, 1 - wide.bias)
    bits = _bit_cast(x.unless(is_tiny, x * 2.0**64))
    exponent = ((bits & wide.exponent_mask) >> wide.fraction_bits) - (wide.bias - 1)
    fraction = _bit_cast(bits & ~wide.exponent_mask | (wide.bias - 1) << wide.fraction_bits)
    is_regular = x.ne(0) & (abs(x) < math.inf)
    return fraction.where(is_regular, x), exponent.unless(is_tiny, exponent - 64).where(
        is_regular, 0
    )


@lowers(aten.ldexp.Tensor)
def ldexp(op: Operation, x: Expr, exponent: Expr) -> Expr:
    if is_float(exponent.dtype) or not is_float(x.dtype):
        return op.wide(x) * op.wide(exponent).map(MapOp.exp2)
    # In three steps, since the result may be finite where the power of two is not.
    x = op.wide(x)
    wide = _format(x.dtype)
    limit = 3 * (wide.bias - 1)
    rest = exponent.to(DType.i64).at_least(-limit).at_most(limit).cast(_INTEGERS[wide.width])
    for _ in range(3):
        step = rest.at_least(1 - wide.bias).at_most(wide.bias - 1)
        x, rest = x * _bit_cast(step + wide.bias << wide.fraction_bits), rest - step
    return x
