// What each scalar operation gives for single numbers.
#pragma once

#include <cstdint>
#include <utility>

#include "rabbet/dtype.h"
#include "rabbet/operations.h"

namespace rabbet::ir {

inline bool changes_dtype(MapOp op) {
  return op == MapOp::cast || op == MapOp::convert;
}

// Wraps around; any number but 0 is true.
std::int64_t wrap_to(DType dtype, std::int64_t value);

// The least and the greatest value of an integer or a boolean.
std::pair<std::int64_t, std::int64_t> integer_range(DType dtype);

// For operations that give their operands' dtype. One with a single operand ignores `b`. Floats are
// not rounded. Integers throw IndexError and ZeroDivisionError as a compiled program would.
double apply_to_floats(MapOp op, double a, double b);
std::int64_t apply_to_integers(MapOp op, DType dtype, std::int64_t a, std::int64_t b);

// For the operations that are comparisons.
template <class T>
bool compare(MapOp op, T a, T b) {
  switch (op) {
    case MapOp::eq:
      return a == b;
    case MapOp::ne:
      return a != b;
    case MapOp::lt:
      return a < b;
    default:
      return a <= b;
  }
}

}  // namespace rabbet::ir
