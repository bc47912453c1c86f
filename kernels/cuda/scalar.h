// Each scalar operation on one element.
//
// Those that epilogues lean on have no branch, so that the compiler can interleave the lanes. They
// are within a few ulp of the true value, like eager's, and exact at zeros, infinities and NaN.
#pragma once

#include "cuda/lanes.h"
// This header needs RABBET_FUNCTION, so it comes last.
#include "common/gpu/arithmetic.h"

// Marks long routines, which would take most of the compile time if each lane had a copy.
#define RABBET_ROUTINE static __device__ __noinline__

namespace rabbet::scalar {

template <class T>
RABBET_FUNCTION T fma(T a, T b, T c) {
  if constexpr (is_float<T>) {
    return ::fma(a, b, c);
  } else {
    return add(mul(a, b), c);
  }
}

template <class T>
RABBET_FUNCTION T abs(T a) {
  if constexpr (is_float<T>) {
    return ::fabs(a);
  } else if constexpr (is_same<T, u8> || is_same<T, boolean>) {
    return a;
  } else {
    return a < 0 ? neg(a) : a;
  }
}

template <class T>
RABBET_FUNCTION T min(T a, T b) {
  if constexpr (is_same<T, f32>) {
    f32 result;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
  } else {
    return a < b || a != a ? a : b;
  }
}

template <class T>
RABBET_FUNCTION T max(T a, T b) {
  if constexpr (is_same<T, f32>) {
    f32 result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
  } else {
    return a > b || a != a ? a : b;
  }
}

// The special function unit's 1 / x and 2^x: one instruction each, with subnormals flushed.
RABBET_FUNCTION f32 approximate_reciprocal(f32 x) {
  f32 result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

RABBET_FUNCTION f32 approximate_exp2(f32 x) {
  f32 result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// The compiler would turn `?:` into a branch around the dearer side.
RABBET_FUNCTION f32 choose(bool condition, f32 if_true, f32 if_false) {
  f32 result;
  asm("{ .reg .pred p; setp.ne.u32 p, %3, 0; selp.f32 %0, %1, %2, p; }"
      : "=f"(result)
      : "f"(if_true), "f"(if_false), "r"(static_cast<u32>(condition)));
  return result;
}

// One correction by the exact remainder makes the quotient the correctly rounded one in all but
// about one case in a million. Lanes that share a divisor share the work on it.
RABBET_FUNCTION f32 divide(f32 a, f32 b) {
  const f32 scale = fabsf(b) < 0x1p-126F ? 0x1p24F : fabsf(b) > 0x1p126F ? 0.25F : 1.0F;
  a *= scale;
  b *= scale;
  const f32 reciprocal = approximate_reciprocal(b);
  const f32 rough = a * reciprocal;
  const f32 corrected = fmaf(fmaf(-rough, b, a), reciprocal, rough);
  // The correction spoils infinities and the sign of zero, which `rough` has right.
  return fabsf(corrected) > 0.0F ? corrected : rough;
}

template <class T>
RABBET_FUNCTION T div(T a, T b) {
  if constexpr (is_same<T, f32>) {
    return divide(a, b);
  } else {
    return static_cast<T>(a / b);
  }
}

template <class T>
RABBET_FUNCTION T rem(T a, T b) {
  return static_cast<T>(a % b);
}
RABBET_ROUTINE f32 rem(f32 a, f32 b) {
  return fmodf(a, b);
}
RABBET_ROUTINE f64 rem(f64 a, f64 b) {
  return ::fmod(a, b);
}

inline constexpr f32 log2_e = 1.44269502F;
inline constexpr f32 ln_2 = 0.693147182F;
inline constexpr f32 rest_of_ln_2 = -1.90465421e-9F;

RABBET_FUNCTION f32 sigmoid(f32 x) {
  const f32 exponent = x * -log2_e;
  // Gives back what rounding took from the exponent. The bounds only matter for a huge x.
  const f32 lost = fmaf(exponent, -rest_of_ln_2, fmaf(exponent, -ln_2, -x));
  const f32 factor = __saturatef(lost + 0.5F) + 0.5F;
  return approximate_reciprocal(fmaf(approximate_exp2(exponent), factor, 1.0F));
}

RABBET_FUNCTION f32 tanh(f32 x) {
  const f32 square = x * x;
  f32 series = fmaf(0.0156123871F, square, -0.0522116572F);
  series = fmaf(series, square, 0.133131146F);
  series = fmaf(series, square, -0.333325982F);
  const f32 near_zero = x * fmaf(series, square, 1.0F);
  const f32 grown = approximate_exp2(fabsf(x) * (2 * log2_e));
  const f32 far = fmaf(approximate_reciprocal(grown + 1.0F), -2.0F, 1.0F);
  return choose(fabsf(x) >= 0.6F, copysignf(far, x), near_zero);
}

// Minimax fits: of erf(x) / x below 0.75, and of log2(erfc(x)) from there on.
RABBET_FUNCTION f32 erf(f32 x) {
  const f32 square = x * x;
  f32 series = fmaf(0.00415877346F, square, -0.026360197F);
  series = fmaf(series, square, 0.112737343F);
  series = fmaf(series, square, -0.376119286F);
  series = fmaf(series, square, 1.12837911F);
  const f32 size = fabsf(x);
  f32 exponent = fmaf(-0.00205813907F, size, 0.0243360009F);
  exponent = fmaf(exponent, size, -0.136761248F);
  exponent = fmaf(exponent, size, -0.931456745F);
  exponent = fmaf(exponent, size, -1.6210798F);
  exponent = fmaf(exponent, size, -0.00139722717F);
  const f32 far = copysignf(1.0F - approximate_exp2(exponent), x);
  const f32 near_zero = x * series;
  return choose(size >= 0.75F, far, near_zero);
}

// These two are as close to the true value as the sum with 1 would be, about 1e-7.
RABBET_FUNCTION f32 one_plus_tanh(f32 x) {
  return approximate_reciprocal(approximate_exp2(fmaf(x, -2 * log2_e, -1.0F)) + 0.5F);
}

// From a minimax fit of log2(erfc(x)) / x.
RABBET_FUNCTION f32 one_plus_erf(f32 x) {
  const f32 size = fabsf(x);
  f32 slope = fmaf(-4.53580942e-05F, size, 0.000445503974F);
  slope = fmaf(slope, size, -0.00148943125F);
  slope = fmaf(slope, size, -0.00077464449F);
  slope = fmaf(slope, size, 0.0282536931F);
  slope = fmaf(slope, size, -0.148481622F);
  slope = fmaf(slope, size, -0.918416381F);
  slope = fmaf(slope, size, -1.62790859F);
  const f32 tail = approximate_exp2(slope * size);
  return choose(x > 0.0F, 2.0F - tail, tail);
}

// CUDA's own routines. Its f32 exp, log and rsqrt are short and have no branch.
#define RABBET_FROM_CUDA(name, function, kind_for_f32, kind_for_f64) \
  kind_for_f32 f32 name(f32 x) {                                     \
    return function##f(x);                                           \
  }                                                                  \
  kind_for_f64 f64 name(f64 x) {                                     \
    return ::function(x);                                            \
  }

RABBET_FROM_CUDA(floor, floor, RABBET_FUNCTION, RABBET_FUNCTION)
RABBET_FROM_CUDA(ceil, ceil, RABBET_FUNCTION, RABBET_FUNCTION)
RABBET_FROM_CUDA(trunc, trunc, RABBET_FUNCTION, RABBET_FUNCTION)
RABBET_FROM_CUDA(round, rint, RABBET_FUNCTION, RABBET_FUNCTION)
RABBET_FROM_CUDA(sqrt, sqrt, RABBET_FUNCTION, RABBET_FUNCTION)
RABBET_FROM_CUDA(rsqrt, rsqrt, RABBET_FUNCTION, RABBET_FUNCTION)
RABBET_FROM_CUDA(exp, exp, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(expm1, expm1, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(log, log, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(log1p, log1p, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(sin, sin, RABBET_ROUTINE, RABBET_ROUTINE)
RABBET_FROM_CUDA(cos, cos, RABBET_ROUTINE, RABBET_ROUTINE)
RABBET_FROM_CUDA(tan, tan, RABBET_ROUTINE, RABBET_ROUTINE)
RABBET_FROM_CUDA(asin, asin, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(acos, acos, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(atan, atan, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(sinh, sinh, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(cosh, cosh, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(asinh, asinh, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(acosh, acosh, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(atanh, atanh, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(exp2, exp2, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(log2, log2, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(log10, log10, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(erfc, erfc, RABBET_FUNCTION, RABBET_ROUTINE)
RABBET_FROM_CUDA(lgamma, lgamma, RABBET_ROUTINE, RABBET_ROUTINE)
#undef RABBET_FROM_CUDA

template <class T>
RABBET_FUNCTION BitCast<T> bit_cast(T value) {
  BitCast<T> result;
  memcpy(&result, &value, sizeof value);
  return result;
}

RABBET_FUNCTION f32 atan2(f32 y, f32 x) {
  return atan2f(y, x);
}
RABBET_ROUTINE f64 atan2(f64 y, f64 x) {
  return ::atan2(y, x);
}
RABBET_FUNCTION f32 hypot(f32 a, f32 b) {
  return hypotf(a, b);
}
RABBET_ROUTINE f64 hypot(f64 a, f64 b) {
  return ::hypot(a, b);
}

RABBET_ROUTINE f32 pow(f32 a, f32 b) {
  return powf(a, b);
}
RABBET_ROUTINE f64 pow(f64 a, f64 b) {
  return ::pow(a, b);
}
RABBET_ROUTINE f64 tanh(f64 x) {
  return ::tanh(x);
}
RABBET_ROUTINE f64 erf(f64 x) {
  return ::erf(x);
}
RABBET_ROUTINE f64 sigmoid(f64 x) {
  return 1 / (1 + ::exp(-x));
}

}  // namespace rabbet::scalar
