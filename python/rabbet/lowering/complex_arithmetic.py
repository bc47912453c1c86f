"""Arithmetic on complex numbers that are held as pairs of reals, along a last axis of extent 2."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from rabbet._native import DType, MapOp
from rabbet.host_call import name_of
from rabbet.lowering import indexing
from rabbet.lowering.expr import Declined, Expr, Operand
from rabbet.lowering.operation import LOWERINGS, Operation

aten = torch.ops.aten


@dataclasses.dataclass(frozen=True)
class Pairs:
    """A complex tensor."""

    both: Expr

    @property
    def real(self) -> Expr:
        return self.both.slice(-1, 0, 1).squeeze(-1)

    @property
    def imag(self) -> Expr:
        return self.both.slice(-1, 1, 1).squeeze(-1)


@dataclasses.dataclass(frozen=True)
class Number:
    """A complex scalar. Translation declines Python's own, which no other lowering can take."""

    real: float
    imag: float


Value = Pairs | Number | Operand
_Parts = tuple[Expr, Expr]
# A formula takes an Operation and the ATen operation's arguments. It gives the result as the graph
# holds it, or a complex one by its real and imaginary parts.
_Formula = Callable[..., Expr | _Parts]
FORMULAS: dict[object, _Formula] = {}


def _formula(*targets: object) -> Callable[[_Formula], _Formula]:
    def register(function: _Formula) -> _Formula:
        FORMULAS.update(dict.fromkeys(targets, function))
        return function

    return register


class OnPairs:
    """The target of a node that does a complex operation on pairs. The host calls it if its
    formula declines."""

    def __init__(self, target: torch._ops.OpOverload, complex_positions: tuple[int, ...]) -> None:
        self.__name__ = name_of(target)
        self._target = target
        self._positions = complex_positions

    def __call__(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        def given(position: int, x: Any) -> Any:
            if position in self._positions:
                return torch.view_as_complex(x.clone(memory_format=torch.contiguous_format))
            return complex(x.real, x.imag) if isinstance(x, Number) else x

        result: torch.Tensor = self._target(*map(given, range(len(args)), args), **kwargs)
        return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result

    def lower(self, op: Operation, *args: Any, **kwargs: Any) -> Expr:
        values = [Pairs(x) if i in self._positions else x for i, x in enumerate(args)]
        result = FORMULAS[self._target](op, *values, **kwargs)
        if isinstance(result, Expr):
            return result.expand(op.shape)
        return _joined(op, *(part.expand(op.shape[:-1]) for part in result))


@functools.cache
def on_pairs(target: torch._ops.OpOverload, complex_positions: tuple[int, ...]) -> OnPairs:
    function = OnPairs(target, complex_positions)
    LOWERINGS[function] = function.lower
    return function


def _joined(op: Operation, real: Expr, imag: Expr) -> Expr:
    return op.concat([real.unsqueeze(-1), imag.unsqueeze(-1)], -1)


def _parts(op: Operation, z: Value | complex, dtype: DType | None = None) -> _Parts:
    """In the result's precision, unless another is given."""
    if isinstance(z, Pairs | Number | complex):
        return op.typed(z.real, dtype), op.typed(z.imag, dtype)
    real = op.typed(z, dtype)
    return real, real.like(0).expand(real.shape)


def _both(op: Operation, z: Value) -> Expr:
    """For work that is the same on both parts, which then needs no strided access."""
    if isinstance(z, Pairs):
        return op.typed(z.both)
    real, imag = _parts(op, z)
    return real.unsqueeze(-1).where(op.iota(2).eq(0), imag.unsqueeze(-1))


def _is_real(z: Value | complex) -> bool:
    return not isinstance(z, Pairs | Number | complex)


def _for_both(op: Operation, real: Any) -> Expr:
    return op.typed(real).unsqueeze(-1)


def _product(a: _Parts, b: _Parts) -> _Parts:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@_formula(aten.mul.Tensor, aten.mul.Scalar)
def _mul(op: Operation, a: Value, b: Value) -> Expr | _Parts:
    if _is_real(a) or _is_real(b):
        return _both(op, a) * _for_both(op, b) if _is_real(b) else _both(op, b) * _for_both(op, a)
    return _product(_parts(op, a), _parts(op, b))


def _scaled(op: Operation, z: Value, alpha: Any) -> Expr:
    if _is_real(alpha):
        return _both(op, z).scaled(alpha)
    return _joined(op, *_product(_parts(op, z), _parts(op, alpha)))


@_formula(aten.add.Tensor, aten.add.Scalar)
def _add(op: Operation, a: Value, b: Value, alpha: Any = 1) -> Expr:
    return _both(op, a) + _scaled(op, b, alpha)


@_formula(aten.sub.Tensor, aten.sub.Scalar)
def _sub(op: Operation, a: Value, b: Value, alpha: Any = 1) -> Expr:
    return _both(op, a) - _scaled(op, b, alpha)


@_formula(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(op: Operation, a: Value, b: Value, alpha: Any = 1) -> Expr:
    return _both(op, b) - _scaled(op, a, alpha)


@_formula(aten.neg.default)
def _neg(_op: Operation, z: Pairs) -> Expr:
    return -z.both


@_formula(aten._conj_physical.default)
def _conjugate(op: Operation, z: Pairs) -> Expr:
    return z.both.where(op.iota(2).eq(0), -z.both)


@_formula(aten.div.Tensor, aten.div.Scalar)
def _div(op: Operation, dividend: Value, divisor: Value) -> Expr | _Parts:
    """By Smith's method, in which nothing is squared that could overflow."""
    if _is_real(divisor):
        return _both(op, dividend) / _for_both(op, divisor)
    (a, b), (c, d) = _parts(op, dividend), _parts(op, divisor)
    is_flat = abs(c) >= abs(d)
    large, small = c.where(is_flat, d), d.where(is_flat, c)
    ratio = small / large
    size = large + small * ratio
    real = (a + b * ratio).where(is_flat, a * ratio + b) / size
    imag = (b - a * ratio).where(is_flat, b * ratio - a) / size
    is_zero = c.eq(0) & d.eq(0)
    return real.unless(is_zero, a * math.inf), imag.unless(is_zero, b * math.inf)


@_formula(aten.reciprocal.default)
def _reciprocal(op: Operation, z: Pairs) -> Expr | _Parts:
    return _div(op, 1, z)


@_formula(aten.pow.Tensor_Scalar)
def _power(op: Operation, z: Value, exponent: object) -> _Parts:
    if not isinstance(exponent, int | float) or exponent not in (1, 2, 3):
        raise Declined("it raises complex numbers to a power other than 1, 2 or 3")
    return functools.reduce(_product, [_parts(op, z)] * int(exponent))


@_formula(aten.abs.default)
def _abs(_op: Operation, z: Pairs) -> Expr:
    return z.real.map(MapOp.hypot, z.imag)


@_formula(aten.angle.default)
def _angle(_op: Operation, z: Pairs) -> Expr:
    return z.imag.map(MapOp.atan2, z.real)


@_formula(aten.sgn.default)
def _sign(_op: Operation, z: Pairs) -> _Parts:
    size = z.real.map(MapOp.hypot, z.imag)
    return (z.real / size).unless(size.eq(0), 0), (z.imag / size).unless(size.eq(0), 0)


@_formula(aten.exp.default)
def _exp(_op: Operation, z: Pairs) -> _Parts:
    # In two halves, since a part may be finite where the whole magnitude is not.
    half = (z.real * 0.5).exp()
    real, imag = (half * z.imag.map(wave) * half for wave in (MapOp.cos, MapOp.sin))
    vanishes = z.real.eq(-math.inf)
    real = real.unless(z.real.eq(math.inf) & real.ne(real), math.inf).unless(vanishes, 0)
    return real, imag.unless(vanishes, 0).unless(z.imag.eq(0), z.imag)


@_formula(aten.complex.default)
def _from_parts(op: Operation, real: Expr, imag: Expr) -> _Parts:
    return op.typed(real), op.typed(imag)


@_formula(aten.polar.default)
def _polar(_op: Operation, size: Expr, angle: Expr) -> _Parts:
    return size * angle.map(MapOp.cos), size * angle.map(MapOp.sin)


@_formula(aten.eq.Tensor, aten.eq.Scalar)
def _equal(op: Operation, a: Value, b: Value) -> Expr:
    tensors = [z.both if isinstance(z, Pairs) else z for z in (a, b)]
    dtypes = {x.dtype for x in tensors if isinstance(x, Expr)}
    if dtypes not in ({DType.f32}, {DType.f64}):
        raise Declined("it compares complex numbers with those of another precision")
    (dtype,) = dtypes
    left, right = _parts(op, a, dtype), _parts(op, b, dtype)
    return left[0].eq(right[0]) & left[1].eq(right[1])


@_formula(aten.ne.Tensor, aten.ne.Scalar)
def _unequal(op: Operation, a: Value, b: Value) -> Expr:
    equal = _equal(op, a, b)
    assert isinstance(equal, Expr)
    return ~equal


@_formula(aten.where.self)
def _where(op: Operation, condition: Expr, a: Value, b: Value) -> Expr:
    return _both(op, a).where(condition.to(DType.boolean).unsqueeze(-1), _both(op, b))


@_formula(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(op: Operation, z: Pairs, mask: Expr, value: Value) -> Expr:
    return z.both.unless(mask.unsqueeze(-1), _both(op, value))


@_formula(aten._to_copy.default)
def _to_copy(op: Operation, z: Value, dtype: torch.dtype | None = None, **_options: object) -> Expr:
    if dtype is None or dtype.is_complex:
        return _both(op, z)
    assert isinstance(z, Pairs)
    return z.real.ne(0) | z.imag.ne(0) if dtype == torch.bool else z.real.cast(op.dtype)


@_formula(aten.copy.default)
def _copy(op: Operation, destination: Value, source: Value, _non_blocking: bool = False) -> Expr:
    if not isinstance(destination, Pairs):
        raise Declined("it copies complex numbers into real ones")
    return _both(op, source)


@_formula(aten.gather.default)
def _gather(op: Operation, z: Pairs, dim: int, index: Expr, **_sparse_grad: bool) -> Expr:
    if z.both.rank == 1 or index.rank == 0:
        raise Declined("it gathers complex numbers without an axis")
    return indexing.gather(op, z.both, z.real.axis(dim), index.unsqueeze(-1).expand(op.shape))


@_formula(aten.scatter_add.default)
def _scatter_add(op: Operation, z: Pairs, dim: int, index: Expr, source: Pairs) -> Expr:
    if z.both.rank == 1 or index.rank == 0 or source.both.rank == 1:
        raise Declined("it scatters complex numbers without an axis")
    each = index.unsqueeze(-1).expand([*index.shape, 2])
    return indexing.scatter_add(op, z.both, z.real.axis(dim), each, source.both)


def _filled(value: Value | int, op: Operation, *_shape: object, **_options: object) -> Expr:
    dtype = op.node.kwargs.get("dtype")
    if isinstance(dtype, torch.dtype) and not dtype.is_complex:
        raise Declined("it makes a real tensor like a complex one")
    return _both(op, value)


def _filled_with_last(op: Operation, *args: Any, **_options: object) -> Expr:
    return _filled(args[-1], op)


for _value, _packets in {
    0: (aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero),
    1: (aten.ones, aten.ones_like, aten.new_ones),
}.items():
    _formula(*(packet.default for packet in _packets))(functools.partial(_filled, _value))
_formula(aten.full.default, aten.full_like.default, aten.new_full.default)(_filled_with_last)
_formula(aten.scalar_tensor.default, aten.fill.Scalar)(_filled_with_last)
