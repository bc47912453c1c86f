// Bounds the integers that a graph computes from positions and constants, or clamps.
#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace rabbet::ir {

struct ValueRange {
  std::int64_t low, high;

  friend bool operator==(const ValueRange&, const ValueRange&) = default;
};

// Every value of an integer or boolean dtype.
ValueRange whole_range(DType dtype);

// Holds every element of an integer or boolean value, whatever the sizes that vary. Arithmetic that
// may overflow has its dtype's whole range.
ValueRange value_range(const Graph& graph, ValueId value);

}  // namespace rabbet::ir
