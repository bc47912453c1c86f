// The rarer transcendental functions of vectors.
//
// glibc has had vector forms of them since 2.35, within 4 units in the last place. With any other
// C library they are computed lane by lane.
#pragma once

#include "cpu/maths.h"

// This header holds nothing but macros, so it costs no time.
#if __has_include(<features.h>)
#include <features.h>
#endif

namespace rabbet::cpu {

using SingleVector = Vector<f32, vector_bytes / sizeof(f32)>;

template <class V, int... lane>
RABBET_FUNCTION SingleVector repeated_to_fill(V value, LaneList<lane...>) {
  return SingleVector{value[lane % lanes_of<V>]...};
}

// Applies a function of SingleVectors to vectors of f32 that are no wider.
template <auto function, class V, class... Others>
RABBET_FUNCTION V in_f32(V first, Others... others) {
  static_assert(sizeof(V) <= sizeof(SingleVector));
  constexpr AllLanes<lanes_of<SingleVector>> lanes;
  const SingleVector result =
      function(repeated_to_fill(first, lanes), repeated_to_fill(others, lanes)...);
  return read<V>(&result);
}

// Each defines single_name over SingleVectors and wide_name over WideVectors.
#if RABBET_X86_VECTORS && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35
#if defined(__AVX512F__)
#define RABBET_SINGLE_SYMBOL(operands, name) asm("_ZGVeN16" operands "_" name "f")
#else
#define RABBET_SINGLE_SYMBOL(operands, name) asm("_ZGVdN8" operands "_" name "f")
#endif
#define RABBET_UNARY_FORMS(name)                                     \
  extern "C" [[gnu::const]] SingleVector single_##name(SingleVector) \
      RABBET_SINGLE_SYMBOL("v", #name);                              \
  extern "C" [[gnu::const]] WideVector wide_##name(WideVector) RABBET_VECTOR_SYMBOL("v", #name);
#define RABBET_BINARY_FORMS(name)                                                  \
  extern "C" [[gnu::const]] SingleVector single_##name(SingleVector, SingleVector) \
      RABBET_SINGLE_SYMBOL("vv", #name);                                           \
  extern "C" [[gnu::const]] WideVector wide_##name(WideVector, WideVector)         \
      RABBET_VECTOR_SYMBOL("vv", #name);
#else
#define RABBET_UNARY_FORMS(name)                                               \
  inline SingleVector single_##name(SingleVector x) {                          \
    return each_lane([](f32 value) { return __builtin_##name##f(value); }, x); \
  }                                                                            \
  inline WideVector wide_##name(WideVector x) {                                \
    return each_lane([](f64 value) { return __builtin_##name(value); }, x);    \
  }
#define RABBET_BINARY_FORMS(name)                                                   \
  inline SingleVector single_##name(SingleVector x, SingleVector y) {               \
    return each_lane([](f32 a, f32 b) { return __builtin_##name##f(a, b); }, x, y); \
  }                                                                                 \
  inline WideVector wide_##name(WideVector x, WideVector y) {                       \
    return each_lane([](f64 a, f64 b) { return __builtin_##name(a, b); }, x, y);    \
  }
#endif

// Defines `name` over vectors of any width, each in its own precision.
#define RABBET_FROM_LIBRARY(forms, name)              \
  forms(name) template <class V, class... Others>     \
  RABBET_FUNCTION V name(V first, Others... others) { \
    if constexpr (has_f32<V>) {                       \
      return in_f32<single_##name>(first, others...); \
    } else {                                          \
      return in_f64<wide_##name>(first, others...);   \
    }                                                 \
  }

RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, tan)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, asin)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, acos)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, atan)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, sinh)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, cosh)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, asinh)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, acosh)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, atanh)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, exp2)
RABBET_FROM_LIBRARY(RABBET_UNARY_FORMS, erfc)
RABBET_FROM_LIBRARY(RABBET_BINARY_FORMS, atan2)
RABBET_FROM_LIBRARY(RABBET_BINARY_FORMS, hypot)

// Only their wide forms are used, so that floor(log10(x)) of an f32 is right at each power.
RABBET_UNARY_FORMS(log2)
RABBET_UNARY_FORMS(log10)

#undef RABBET_FROM_LIBRARY
#undef RABBET_UNARY_FORMS
#undef RABBET_BINARY_FORMS

// By Stirling's series, to about 1e-13. A small argument is first raised by 6, with
// gamma(x + 1) = x gamma(x), and a negative one is reflected to 1 - x.
inline WideVector wide_lgamma(WideVector x) {
  constexpr f64 pi = 3.141592653589793;
  constexpr f64 half_log_of_two_pi = 0.9189385332046728;
  const WideVector reflected = x < 0 ? 1 - x : x;
  WideVector z = reflected;
  WideVector product = splat<WideVector>(1);
  for (int step = 0; step < 6; ++step) {
    product *= z;
    z += 1;
  }
  product = reflected < 6 ? product : splat<WideVector>(1);
  z = reflected < 6 ? z : reflected;
  if (sum_lanes(x < 0) != 0) {
    const WideVector sine = wide_sin(pi * (x - round_to_integer<Rounding::nearest>(x)));
    product = x < 0 ? product * pi / magnitude(sine) : product;
  }

  // B(2k) / (2k (2k - 1)) for the Bernoulli numbers B, from k = 7 down.
  constexpr f64 coefficients[] = {1.0 / 156,  -691.0 / 360360, 1.0 / 1188, -1.0 / 1680,
                                  1.0 / 1260, -1.0 / 360,      1.0 / 12};
  const WideVector inverse = 1 / z;
  WideVector series{};
  for (const f64 coefficient : coefficients) {
    series = multiply_add(series, inverse * inverse, splat<WideVector>(coefficient));
  }
  const WideVector stirling = (z - 0.5) * wide_log(z) - z + half_log_of_two_pi + series * inverse;
  const WideVector result = stirling - wide_log(product);
  const WideVector regular = (x == 1) | (x == 2) ? WideVector{} : x < 0 ? -result : result;
  return magnitude(x) == __builtin_inf() ? magnitude(x) : regular;
}

extern "C" f64 lgamma_r(f64, int*) noexcept;

template <class V>
RABBET_FUNCTION V lgamma(V x) {
  if constexpr (has_f32<V>) {
    return in_f64<wide_lgamma>(x);
  } else {
    int sign = 0;
    return each_lane([&](f64 value) { return lgamma_r(value, &sign); }, x);
  }
}

}  // namespace rabbet::cpu
