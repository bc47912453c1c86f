// The scalar operations that are plain C++ on every device.
#pragma once

#include "common/gpu/lanes.h"

namespace rabbet::scalar {

// Integers wrap, so their arithmetic is unsigned.
template <class T>
using Wrapping =
    typename Choose<is_float<T>, T, typename Choose<sizeof(T) == 8, u64, u32>::Type>::Type;

template <class T>
RABBET_FUNCTION T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
RABBET_FUNCTION T sub(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
RABBET_FUNCTION T mul(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
RABBET_FUNCTION T neg(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <class T>
RABBET_FUNCTION T bit_not(T a) {
  if constexpr (is_same<T, boolean>) {
    return !a;
  } else {
    return static_cast<T>(~a);
  }
}

template <class T>
RABBET_FUNCTION T shift_left(T a, T count) {
  const bool is_within = static_cast<Wrapping<T>>(count) < 8 * sizeof(T);
  return static_cast<T>(is_within ? static_cast<Wrapping<T>>(a) << count : 0);
}

// A byte without a sign is promoted to int first, so a shift by 31 leaves nothing of it.
template <class T>
RABBET_FUNCTION T shift_right(T a, T count) {
  constexpr Wrapping<T> longest = 8 * sizeof(Wrapping<T>) - 1;
  const auto distance = static_cast<Wrapping<T>>(count);
  return static_cast<T>(a >> (distance < longest ? distance : longest));
}

// To a type that has arithmetic. A float reaches a short integer through a long one, and so wraps.
template <class To, class From>
RABBET_FUNCTION To convert(From value) {
  if constexpr (is_float<From> && sizeof(To) < 4 && !is_same<To, boolean>) {
    return static_cast<To>(static_cast<i64>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace rabbet::scalar
