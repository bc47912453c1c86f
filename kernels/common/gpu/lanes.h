// The values of a run, which one thread holds in registers.
//
// The headers of this folder serve every target whose threads work in this way. The target defines
// RABBET_FUNCTION before it includes any of them.
#pragma once

#include "common/program.h"

namespace rabbet {

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

template <class T>
inline constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;

namespace op {

template <class T, int width>
struct Lanes {
  T lane[width];
};

// A scalar has width 0.
template <class V>
struct Describe {
  using Element = V;
  static constexpr int width = 0;
};
template <class T, int count>
struct Describe<Lanes<T, count>> {
  using Element = T;
  static constexpr int width = count;
};

// Lane `i` of lanes, or the scalar that stands for all of them.
template <class V>
RABBET_FUNCTION typename Describe<V>::Element lane(const V& value, int i) {
  if constexpr (Describe<V>::width == 0) {
    return value;
  } else {
    return value.lane[i];
  }
}

template <int width, class V>
RABBET_FUNCTION Lanes<typename Describe<V>::Element, width> lanes(const V& value) {
  Lanes<typename Describe<V>::Element, width> result;
#pragma unroll
  for (int i = 0; i < width; ++i) {
    result.lane[i] = lane(value, i);
  }
  return result;
}

// Applies a scalar function to any mix of scalars and lanes.
template <class F, class... V>
RABBET_FUNCTION auto each_lane(F f, const V&... values) {
  constexpr int width = (Describe<V>::width | ...);
  if constexpr (width == 0) {
    return f(values...);
  } else {
    Lanes<decltype(f(lane(values, 0)...)), width> result;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      result.lane[i] = f(lane(values, i)...);
    }
    return result;
  }
}

}  // namespace op
}  // namespace rabbet
