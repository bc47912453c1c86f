// The meaning on a CPU of all that a program calls; common/program.h lists it.
#pragma once

#include "cpu/access.h"
#include "cpu/library_maths.h"
#include "cpu/maths.h"
#include "cpu/totals.h"

namespace rabbet::cpu {

template <class V>
RABBET_FUNCTION V absolute(V a) {
  if constexpr (is_float<ElementOf<V>>) {
    return magnitude(a);
  } else {
    return a < 0 ? (V)-wrapping(a) : a;
  }
}

// The program itself raises the fault for a zero divisor.
template <class V>
RABBET_FUNCTION V quotient(V a, V b) {
  using T = ElementOf<V>;
  if constexpr (is_float<T>) {
    return a / b;
  } else if constexpr (is_same<T, i32>) {
    // Compilers divide a whole vector by a constant with a multiplication.
    const auto would_trap = (b == 0) | (b == -1);
    return would_trap ? (V)-wrapping(a) & b : a / (would_trap ? splat<V>(1) : b);
  } else {
    const auto divide = [](T x, T y) {
      return y == -1 ? static_cast<T>(-static_cast<u64>(x)) : static_cast<T>(y == 0 ? 0 : x / y);
    };
    return each_lane(divide, a, b);
  }
}

template <class V>
RABBET_FUNCTION V remainder(V a, V b) {
  using T = ElementOf<V>;
  if constexpr (is_float<T>) {
    return each_lane([](f64 x, f64 y) { return __builtin_fmod(x, y); }, a, b);
  } else {
    return each_lane([](T x, T y) { return y == 0 || y == -1 ? 0 : x % y; }, a, b);
  }
}

template <class V>
RABBET_FUNCTION V multiply_then_add(V a, V b, V c) {
  if constexpr (is_float<ElementOf<V>>) {
    return fused_multiply_add(a, b, c);
  } else {
    return (V)(wrapping(a) * wrapping(b) + wrapping(c));
  }
}

template <class V>
RABBET_FUNCTION V shifted_left(V a, V count) {
  constexpr int last = 8 * sizeof(ElementOf<V>) - 1;
  return (BitsOf<V>)count > last ? V{} : (V)((BitsOf<V>)a << ((BitsOf<V>)count & last));
}

template <class V>
RABBET_FUNCTION V shifted_right(V a, V count) {
  constexpr int last = 8 * sizeof(ElementOf<V>) - 1;
  const V all_out = is_same<ElementOf<V>, u8> ? V{} : a >> last;
  return (BitsOf<V>)count > last ? all_out : a >> (count & last);
}

template <class T, class V>
RABBET_FUNCTION Like<Held<T>, V> cast_vector(V value) {
  if constexpr (is_same<T, boolean>) {
    return to_booleans(value != 0);
  } else if constexpr (sizeof(ElementOf<V>) == 1 && (is_same<T, bf16> || is_same<T, f16>)) {
    return convert<f32>(value);  // these hold every integer of one byte exactly
  } else if constexpr (is_same<T, bf16>) {
    return (Like<f32, V>)(encode_bf16(convert<f32>(value)) << 16);
  } else if constexpr (is_narrow_float<T>) {
    return from_storage<T>(to_storage<T>(convert<f32>(value)));
  } else if constexpr (is_same<T, u8> && is_same<ElementOf<V>, f64>) {
    return convert<u8>(convert<i64>(value));
  } else {
    return convert<T>(value);
  }
}

}  // namespace rabbet::cpu

namespace rabbet::op {

// Each defines an operation by an expression in the vectors `a` and `b`, which have the type V.
#define RABBET_UNARY(name, expression)                               \
  template <class A>                                                 \
  RABBET_FUNCTION A name(A operand) {                                \
    constexpr int width = cpu::width_of<A>;                          \
    const auto a = cpu::to_vector<width>(operand);                   \
    using V = decltype(cpu::by_value(a));                            \
    return cpu::from_vector<cpu::TypeOf<A>, width>((V)(expression)); \
  }

#define RABBET_BINARY_GIVING(Result, name, expression)  \
  template <class A, class B>                           \
  RABBET_FUNCTION auto name(A first, B second) {        \
    constexpr int width = cpu::width_of<A, B>;          \
    const auto a = cpu::to_vector<width>(first);        \
    using V = decltype(cpu::by_value(a));               \
    const V b = cpu::to_vector<width>(second);          \
    return cpu::from_vector<Result, width>(expression); \
  }

#define RABBET_BINARY(name, expression) RABBET_BINARY_GIVING(cpu::TypeOf<A>, name, (V)(expression))
#define RABBET_COMPARISON(name, expression) \
  RABBET_BINARY_GIVING(boolean, name, cpu::to_booleans(expression))

RABBET_UNARY(neg, -cpu::wrapping(a))
RABBET_UNARY(abs, cpu::absolute(a))
RABBET_BINARY(add, cpu::wrapping(a) + cpu::wrapping(b))
RABBET_BINARY(sub, cpu::wrapping(a) - cpu::wrapping(b))
RABBET_BINARY(mul, cpu::wrapping(a) * cpu::wrapping(b))
RABBET_BINARY(div, cpu::quotient(a, b))
RABBET_BINARY(rem, cpu::remainder(a, b))
RABBET_BINARY(min, cpu::minimum(a, b))
RABBET_BINARY(max, cpu::maximum(a, b))

RABBET_UNARY(floor, cpu::round_to_integer<cpu::Rounding::down>(a))
RABBET_UNARY(ceil, cpu::round_to_integer<cpu::Rounding::up>(a))
RABBET_UNARY(trunc, cpu::round_to_integer<cpu::Rounding::toward_zero>(a))
RABBET_UNARY(round, cpu::round_to_integer<cpu::Rounding::nearest>(a))
RABBET_UNARY(sqrt, cpu::square_root(a))
RABBET_UNARY(rsqrt, 1 / cpu::square_root(a))
RABBET_UNARY(exp, cpu::exp(a))
RABBET_UNARY(expm1, cpu::expm1(a))
RABBET_UNARY(log, cpu::log(a))
RABBET_UNARY(log1p, cpu::log1p(a))
RABBET_UNARY(sin, cpu::in_f64<cpu::wide_sin>(a))
RABBET_UNARY(cos, cpu::in_f64<cpu::wide_cos>(a))
RABBET_UNARY(tanh, cpu::tanh(a))
RABBET_UNARY(erf, cpu::erf(a))
RABBET_UNARY(sigmoid, 1 / (1 + cpu::exp(-a)))
RABBET_BINARY(pow, cpu::pow(a, b))
RABBET_UNARY(tan, cpu::tan(a))
RABBET_UNARY(asin, cpu::asin(a))
RABBET_UNARY(acos, cpu::acos(a))
RABBET_UNARY(atan, cpu::atan(a))
RABBET_UNARY(sinh, cpu::sinh(a))
RABBET_UNARY(cosh, cpu::cosh(a))
RABBET_UNARY(asinh, cpu::asinh(a))
RABBET_UNARY(acosh, cpu::acosh(a))
RABBET_UNARY(atanh, cpu::atanh(a))
RABBET_UNARY(exp2, cpu::exp2(a))
RABBET_UNARY(erfc, cpu::erfc(a))
RABBET_UNARY(log2, cpu::in_f64<cpu::wide_log2>(a))
RABBET_UNARY(log10, cpu::in_f64<cpu::wide_log10>(a))
RABBET_UNARY(lgamma, cpu::lgamma(a))
RABBET_BINARY(atan2, cpu::atan2(a, b))
RABBET_BINARY(hypot, cpu::hypot(a, b))

RABBET_BINARY(shift_left, cpu::shifted_left(a, b))
RABBET_BINARY(shift_right, cpu::shifted_right(a, b))
RABBET_UNARY(bit_not, (is_same<cpu::TypeOf<A>, boolean> ? a ^ 1 : ~a))
RABBET_BINARY(bit_and, (a & b))
RABBET_BINARY(bit_or, a | b)
RABBET_BINARY(bit_xor, a ^ b)

RABBET_COMPARISON(eq, a == b)
RABBET_COMPARISON(ne, a != b)
RABBET_COMPARISON(lt, a < b)
RABBET_COMPARISON(le, a <= b)

#undef RABBET_UNARY
#undef RABBET_BINARY_GIVING
#undef RABBET_BINARY
#undef RABBET_COMPARISON

template <class A, class B, class C>
RABBET_FUNCTION auto fma(A a, B b, C c) {
  constexpr int width = cpu::width_of<A, B, C>;
  return cpu::from_vector<cpu::TypeOf<A>, width>(cpu::multiply_then_add(
      cpu::to_vector<width>(a), cpu::to_vector<width>(b), cpu::to_vector<width>(c)));
}

template <class Condition, class A, class B>
RABBET_FUNCTION auto select(Condition condition, A if_true, B if_false) {
  constexpr int width = cpu::width_of<Condition, A, B>;
  return cpu::from_vector<cpu::TypeOf<A>, width>(cpu::blend(cpu::to_vector<width>(condition),
                                                            cpu::to_vector<width>(if_true),
                                                            cpu::to_vector<width>(if_false)));
}

template <class T, class A>
RABBET_FUNCTION auto cast(A value) {
  constexpr int width = cpu::width_of<A>;
  return cpu::from_vector<ComputeType<T>, width>(cpu::cast_vector<T>(cpu::to_vector<width>(value)));
}

template <class A>
RABBET_FUNCTION auto bit_cast(A value) {
  constexpr int width = cpu::width_of<A>;
  using T = BitCast<cpu::TypeOf<A>>;
  const auto bits = cpu::to_vector<width>(value);
  return cpu::from_vector<T, width>((cpu::Like<T, decltype(cpu::by_value(bits))>)bits);
}

template <class T, class Site, class A>
RABBET_FUNCTION void yield(Site& site, A value) {
  site.yield(cpu::cast_vector<T>(value.vector));
}

template <int width, class A>
RABBET_FUNCTION Lanes<cpu::TypeOf<A>, width> lanes(A value) {
  return {cpu::to_vector<width>(value)};
}

template <int distance, class A>
RABBET_FUNCTION A partner(A value) {
  if constexpr (distance < cpu::width_of<A>) {
    return {cpu::swap_lanes<distance>(value.vector)};
  } else {
    return value;
  }
}

template <class T>
RABBET_FUNCTION ComputeType<T> infinity() {
  return __builtin_inff();
}

template <class T>
RABBET_FUNCTION ComputeType<T> nan() {
  return __builtin_nanf("");
}

template <class T>
RABBET_FUNCTION ComputeType<T> argument(i64 word) {
  return cpu::load_scalar<T>(&word);
}

}  // namespace rabbet::op
