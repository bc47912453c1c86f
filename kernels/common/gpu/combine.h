// One step of a sum, a product, a max or a min. The target first defines scalar::min and max.
#pragma once

#include "common/gpu/arithmetic.h"

namespace rabbet::scalar {

template <Reduction kind, class T>
RABBET_FUNCTION T combine(T a, T b) {
  if constexpr (kind == Reduction::sum) {
    return add(a, b);
  } else if constexpr (kind == Reduction::product) {
    return mul(a, b);
  } else if constexpr (kind == Reduction::max) {
    return scalar::max(a, b);
  } else {
    return scalar::min(a, b);
  }
}

}  // namespace rabbet::scalar
