// Elementwise interval arithmetic, written out as graph nodes.
#pragma once

#include <span>
#include <vector>

#include "ir/scalar_operations.h"
#include "tune/graph_writer.h"

namespace rabbet::tune {

// Every right answer lies between two tensors. For a boolean they are "surely" and "possibly".
// Where either is NaN, nothing is known.
struct Interval {
  ir::ValueId low, high;
  bool exact() const { return low == high; }
};

// Bounds a result that never falls when an operand rises. `compute` takes a value for each operand,
// and is called only once if they are all exact.
template <class Compute>
Interval from_both_ends(std::span<const Interval> operands, Compute compute) {
  std::vector<ir::ValueId> lows;
  std::vector<ir::ValueId> highs;
  for (const Interval& operand : operands) {
    lows.push_back(operand.low);
    highs.push_back(operand.high);
  }
  const ir::ValueId low = compute(lows);
  return {low, lows == highs ? low : compute(highs)};
}

// Half the distance between neighbouring floats, relative to their size; 0 for other dtypes.
double unit_roundoff(DType dtype);

// Operands and results have compute types.
class Intervals {
 public:
  // The transcendental functions may be off by `function_error`, whoever computes them.
  Intervals(GraphWriter& write, double function_error)
      : write_(write), function_error_(function_error) {}

  // `map.dtype` is the dtype in the region, which tells how the result may be rounded.
  Interval apply(const ir::Map& map, std::span<const Interval> operands);

  // Allows for a value of this dtype being stored, or not.
  Interval maybe_rounded(Interval value, DType dtype);
  Interval loosened(Interval value, double relative, double absolute = 0);
  Interval loosened_by(Interval value, ir::ValueId radius);
  Interval magnitude(Interval value);
  // `value` where the condition holds, and otherwise every value of its dtype.
  Interval known_where(ir::ValueId condition, Interval value);
  // Whether the bounds are equal.
  ir::ValueId is_certain(Interval value);

 private:
  Interval unrounded(MapOp op, std::span<const Interval> operands);
  Interval loosened_for(ir::Accuracy accuracy, Interval value);
  Interval cast(Interval value, DType dtype);
  Interval increasing(MapOp op, std::span<const Interval> operands);
  Interval corners(MapOp op, std::vector<ir::ValueId> left, Interval right);
  Interval quotient(Interval dividend, Interval divisor);
  Interval power(Interval base, Interval exponent);
  Interval at_points(MapOp op, std::vector<ir::ValueId> points);
  Interval hull(const std::vector<ir::ValueId>& values);
  Interval between_poles(MapOp op, Interval value);
  Interval angle(Interval y, Interval x);
  Interval log_gamma(Interval value);
  Interval compare(MapOp op, Interval a, Interval b);
  Interval select(Interval condition, Interval a, Interval b);
  Interval only_if_certain(MapOp op, std::span<const Interval> operands);
  ir::ValueId holds_zero(Interval value);
  DType dtype_of(Interval value) const { return write_.graph().dtype(value.low); }

  GraphWriter& write_;
  double function_error_;
};

}  // namespace rabbet::tune
