// The table of scalar operations: all that the compiler knows about each MapOp, in one row.
//
// The rows are in scalar_operation_rows.cpp. Outside them, only code that gives one operation a
// treatment of its own names that operation, and nothing relies on the order of the enumerators.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "rabbet/dtype.h"
#include "rabbet/operations.h"

namespace rabbet::ir {

// The dtypes of the operands, which all share one, and of the result, which is theirs unless noted.
enum class Signature {
  any,
  numbers,  // all but booleans
  floats,
  bits,  // integers and booleans
  integers,
  i64,
  bit_cast,    // f32, i32, f64 or i64, giving the other one of its size
  comparison,  // any, giving a boolean
  selection,   // a boolean, and then any
  conversion,  // any, giving the dtype that the node names
};

// How bounds of the operands give bounds of the exact result. tune/intervals.cpp carries these out.
enum class IntervalRule {
  only_if_certain,  // nothing is known unless the operands are exact; right for every operation
  increasing,       // in every operand
  decreasing,
  increasing_on_booleans,
  unit_slope,  // the result moves no faster than the operand
  corners,     // monotonic in each operand while the other is fixed
  magnitude,
  increasing_in_magnitude,   // of every operand
  increasing_between_poles,  // which lie more than 1 apart, and at which it falls
  monotonic_on_each_side,    // of zero
  angle,
  log_gamma,
  difference,
  quotient,
  power,
  comparison,
  selection,
  conversion,
};

// How far a target's result in floats may lie from the exact one.
enum class Accuracy {
  exact,    // it is one of the operands, but for its sign, so it needs no rounding
  rounded,  // to nearest, as on every target
  few_ulps,
  relative,  // a transcendental function, whose error is relative to its result
  absolute,  // likewise, but near its zeros it is often computed as a difference
};

// Integers arrive sign-extended and their result is wrapped afterwards. A comparison gives 0 or 1,
// and an operation of one operand ignores the second. Selections, conversions and bit casts
// have neither.
struct Evaluation {
  double (*floats)(double, double) = nullptr;
  std::int64_t (*integers)(std::int64_t, std::int64_t) = nullptr;
};

struct OperationCost {
  double cpu_vector_cycles;
  double gpu_instructions;
  double cpu_lane_cycles = 0;  // for what has no vector form
};

struct OperationCosts {
  OperationCost usual;
  bool (*is_slow_for)(DType) = nullptr;
  OperationCost slow{};

  const OperationCost& of(DType dtype) const {
    return is_slow_for != nullptr && is_slow_for(dtype) ? slow : usual;
  }
};

// What rewrites and checks may rely on. Leaving one out is always safe.
struct OperationTraits {
  // Constants are folded only where that gives a kernel's very bits, and cannot raise a fault. For
  // floats, rounding to a double and then to f32 must be the same as rounding once.
  bool folds_floats = false;
  bool folds_integers = false;
  bool commutes = false;
  bool analytic = false;          // agreeing with another at a few points is no accident
  bool wants_positive = false;    // a negative operand may give NaN
  std::optional<double> neutral;  // op(x, neutral) is x. The sign of a zero counts; -1 is all ones
};

struct ScalarOperation {
  std::string_view name;  // in IR text, in Python and in each target's ops.h
  int arity;
  Signature signature;
  IntervalRule interval_rule;
  Accuracy accuracy;
  OperationCosts costs;
  Evaluation evaluate;
  OperationTraits traits{};
};

// Builds the row of `op`, or nothing for a number that is no enumerator. `describe` keeps the rows,
// and is the one to call.
std::optional<ScalarOperation> scalar_operation_row(MapOp op);

const ScalarOperation& describe(MapOp op);
std::span<const MapOp> all_map_ops();

// What the operands of `op` must be, such as "floats", if `dtype` is not that.
std::optional<std::string_view> unmet_requirement(MapOp op, DType dtype);

// The dtype that any operation but a conversion gives, from that of its last operand.
DType result_dtype(MapOp op, DType operand);

// The operation with which a sum, a product, a max or a min of this dtype takes in an element.
MapOp combining_op(ReduceKind kind, DType dtype);

// Whether it is a conversion, which keeps the number as far as the new dtype can.
bool changes_dtype(MapOp op);
bool is_transcendental(MapOp op);

// Wraps the value into an integer dtype. As a boolean, any number but 0 is true.
std::int64_t wrap_to(DType dtype, std::int64_t value);

// The least and the greatest value of an integer or a boolean.
std::pair<std::int64_t, std::int64_t> integer_range(DType dtype);

// Evaluates any operation that has an `Evaluation`; `dtype` is the result's. Floats are not
// rounded. Integers throw IndexError and ZeroDivisionError as a compiled program would.
double apply_to_floats(MapOp op, double a, double b);
std::int64_t apply_to_integers(MapOp op, DType dtype, std::int64_t a, std::int64_t b);

}  // namespace rabbet::ir
