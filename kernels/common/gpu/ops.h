// What the operations of common/program.h mean on a GPU, where a run lives in one thread.
//
// Whatever depends on the place goes to the site, so each skeleton decides how it is done:
//
//   site.load<A>(indices...)            site.position<P>()       site.require<fault>(condition)
//   site.store<A>(value, indices...)    site.accumulator<member>()
//   site.accumulate(total, lanes, positions...)
//
// direct_site.h has a site that goes straight to global memory, for others to build on.
// The target first defines the rest of `scalar::`, and Packed with `pack` and `unpack`.
#pragma once

#include "common/gpu/arithmetic.h"

namespace rabbet::op {

#define RABBET_UNARY(name)                                       \
  template <class A>                                             \
  RABBET_FUNCTION auto name(const A& a) {                        \
    return each_lane([](auto x) { return scalar::name(x); }, a); \
  }

#define RABBET_BINARY(name, expression)                          \
  template <class A, class B>                                    \
  RABBET_FUNCTION auto name(const A& a, const B& b) {            \
    using T = typename Describe<A>::Element;                     \
    return each_lane([](T x, T y) { return expression; }, a, b); \
  }

RABBET_UNARY(neg)
RABBET_UNARY(abs)
RABBET_UNARY(floor)
RABBET_UNARY(ceil)
RABBET_UNARY(trunc)
RABBET_UNARY(round)
RABBET_UNARY(sqrt)
RABBET_UNARY(rsqrt)
RABBET_UNARY(exp)
RABBET_UNARY(expm1)
RABBET_UNARY(log)
RABBET_UNARY(log1p)
RABBET_UNARY(sin)
RABBET_UNARY(cos)
RABBET_UNARY(tanh)
RABBET_UNARY(erf)
RABBET_UNARY(sigmoid)
RABBET_UNARY(tan)
RABBET_UNARY(asin)
RABBET_UNARY(acos)
RABBET_UNARY(atan)
RABBET_UNARY(sinh)
RABBET_UNARY(cosh)
RABBET_UNARY(asinh)
RABBET_UNARY(acosh)
RABBET_UNARY(atanh)
RABBET_UNARY(exp2)
RABBET_UNARY(log2)
RABBET_UNARY(log10)
RABBET_UNARY(erfc)
RABBET_UNARY(lgamma)
RABBET_UNARY(bit_not)
RABBET_UNARY(bit_cast)

RABBET_BINARY(add, scalar::add(x, y))
RABBET_BINARY(sub, scalar::sub(x, y))
RABBET_BINARY(mul, scalar::mul(x, y))
RABBET_BINARY(div, scalar::div(x, y))
RABBET_BINARY(rem, scalar::rem(x, y))
RABBET_BINARY(min, scalar::min(x, y))
RABBET_BINARY(max, scalar::max(x, y))
RABBET_BINARY(pow, scalar::pow(x, y))
RABBET_BINARY(atan2, scalar::atan2(x, y))
RABBET_BINARY(hypot, scalar::hypot(x, y))
RABBET_BINARY(shift_left, scalar::shift_left(x, y))
RABBET_BINARY(shift_right, scalar::shift_right(x, y))
RABBET_BINARY(bit_and, static_cast<T>(x& y))
RABBET_BINARY(bit_or, static_cast<T>(x | y))
RABBET_BINARY(bit_xor, static_cast<T>(x ^ y))
RABBET_BINARY(eq, x == y)
RABBET_BINARY(ne, x != y)
RABBET_BINARY(lt, x < y)
RABBET_BINARY(le, x <= y)

#undef RABBET_UNARY
#undef RABBET_BINARY

template <class A, class B, class C>
RABBET_FUNCTION auto fma(const A& a, const B& b, const C& c) {
  using T = typename Describe<A>::Element;
  return each_lane([](T x, T y, T z) { return scalar::fma(x, y, z); }, a, b, c);
}

template <class Condition, class A, class B>
RABBET_FUNCTION auto select(const Condition& condition, const A& if_true, const B& if_false) {
  using T = typename Describe<A>::Element;
  return each_lane([](bool holds, T x, T y) { return holds ? x : y; }, condition, if_true,
                   if_false);
}

template <class T, class V>
RABBET_FUNCTION auto cast(const V& value) {
  const auto converted =
      each_lane([](auto x) { return scalar::convert<ComputeType<T>>(x); }, value);
  if constexpr (!is_narrow_float<T>) {
    return converted;
  } else if constexpr (Describe<V>::width == 0) {
    return unpack(pack<T, 1>(converted)).lane[0];
  } else {
    return unpack(pack<T, Describe<V>::width>(converted));
  }
}

template <int distance, class V>
RABBET_FUNCTION V partner(const V& value) {
  if constexpr (distance < Describe<V>::width) {
    V swapped;
#pragma unroll
    for (int i = 0; i < Describe<V>::width; ++i) {
      swapped.lane[i] = value.lane[i ^ distance];
    }
    return swapped;
  } else {
    return value;
  }
}

template <class A, class Site, class... Indices>
RABBET_FUNCTION auto load(Site& site, const Indices&... indices) {
  return site.template load<A>(indices...);
}

template <class A, class Site, class V, class... Indices>
RABBET_FUNCTION void store(Site& site, const V& value, const Indices&... indices) {
  site.template store<A>(value, indices...);
}

template <class P, class Site>
RABBET_FUNCTION auto position(Site& site) {
  return site.template position<P>();
}

template <int member, class Site>
RABBET_FUNCTION auto accumulator(Site& site) {
  return site.template accumulator<member>();
}

// As in eager, an integer divided by zero is no fault on a GPU, so `where(n > 0, x // n, 0)` works.
template <Fault fault, class Site, class V>
RABBET_FUNCTION void require(Site& site, const V& condition) {
  if constexpr (fault != Fault::division_by_zero) {
    site.template require<fault>(condition);
  }
}

template <class Site, class T, class V, class... Positions>
RABBET_FUNCTION void accumulate(Site& site, T& total, const V& values,
                                const Positions&... positions) {
  site.accumulate(total, values, positions...);
}

}  // namespace rabbet::op
