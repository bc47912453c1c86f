// Each scalar operation on one element.
#pragma once

#include "sycl/lanes.h"
// After RABBET_FUNCTION is defined.
#include "common/gpu/arithmetic.h"

namespace rabbet::scalar {

using sycl::acos, sycl::asin, sycl::atan, sycl::atan2, sycl::tan;
using sycl::acosh, sycl::asinh, sycl::atanh, sycl::cosh, sycl::sinh;
using sycl::ceil, sycl::floor, sycl::trunc;
using sycl::cos, sycl::sin, sycl::tanh;
using sycl::erf, sycl::exp, sycl::expm1, sycl::log, sycl::log1p;
using sycl::erfc, sycl::exp2, sycl::hypot, sycl::lgamma, sycl::log10, sycl::log2;
using sycl::pow, sycl::rsqrt, sycl::sqrt;

template <class T>
RABBET_FUNCTION BitCast<T> bit_cast(T value) {
  return sycl::bit_cast<BitCast<T>>(value);
}

template <class T>
RABBET_FUNCTION T round(T a) {
  return sycl::rint(a);
}

template <class T>
RABBET_FUNCTION T sigmoid(T a) {
  return 1 / (1 + sycl::exp(-a));
}

template <class T>
RABBET_FUNCTION T fma(T a, T b, T c) {
  if constexpr (is_float<T>) {
    return sycl::fma(a, b, c);
  } else {
    return add(mul(a, b), c);
  }
}

template <class T>
RABBET_FUNCTION T abs(T a) {
  if constexpr (is_float<T>) {
    return sycl::fabs(a);
  } else {
    return a < T{} ? neg(a) : a;
  }
}

template <class T>
RABBET_FUNCTION T min(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
RABBET_FUNCTION T max(T a, T b) {
  return a > b || a != a ? a : b;
}

// The CPU device traps on a division by 0, and on that of the lowest integer by -1.
template <class T>
RABBET_FUNCTION bool may_trap(T divisor) {
  return divisor == 0 || static_cast<i64>(divisor) == -1;
}

template <class T>
RABBET_FUNCTION T div(T a, T b) {
  if constexpr (is_float<T>) {
    return a / b;
  } else {
    const auto quotient = static_cast<T>(a / (may_trap(b) ? T{1} : b));
    return may_trap(b) ? neg(a) : quotient;
  }
}

template <class T>
RABBET_FUNCTION T rem(T a, T b) {
  if constexpr (is_float<T>) {
    return sycl::fmod(a, b);
  } else {
    return static_cast<T>(a % (may_trap(b) ? T{1} : b));
  }
}

}  // namespace rabbet::scalar
