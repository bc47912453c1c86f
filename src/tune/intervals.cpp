#include "tune/intervals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/scalar_operations.h"
#include "support/fail.h"

namespace rabbet::tune {
namespace {

using ir::ValueId;

// In units of roundoff. It covers a fused multiply-add, an approximate division or root, and the
// rounding of the bounds themselves.
constexpr double arithmetic_error = 8;
constexpr double smallest_f16 = 0x1p-24;
// Below this, hardware may flush a result to 0.
constexpr double flushed = 1e-36;

Interval reversed(Interval value) {
  return {value.high, value.low};
}

std::vector<ValueId> ends(Interval value) {
  return value.exact() ? std::vector{value.low} : std::vector{value.low, value.high};
}

}  // namespace

double unit_roundoff(DType dtype) {
  switch (dtype) {
    case DType::f8e5m2:
      return 0x1p-3;
    case DType::f8e4m3:
      return 0x1p-4;
    case DType::bf16:
      return 0x1p-8;
    case DType::f16:
      return 0x1p-11;
    case DType::f32:
      return 0x1p-24;
    case DType::f64:
      return 0x1p-53;
    default:
      return 0;
  }
}

Interval Intervals::apply(const ir::Map& map, std::span<const Interval> operands) {
  if (map.op == MapOp::convert && is_float(map.dtype) && byte_size(map.dtype) == 2) {
    return maybe_rounded(cast(operands[0], DType::f32), map.dtype);
  }
  const ir::ScalarOperation& operation = ir::describe(map.op);
  if (operation.interval_rule == ir::IntervalRule::conversion) {
    return cast(operands[0], map.dtype);
  }
  const Interval result = unrounded(map.op, operands);
  // An exact result is one of the operands, whose bounds already allow for its rounding.
  return operation.accuracy == ir::Accuracy::exact
             ? result
             : maybe_rounded(loosened_for(operation.accuracy, result), map.dtype);
}

Interval Intervals::unrounded(MapOp op, std::span<const Interval> operands) {
  using Rule = ir::IntervalRule;
  if (std::ranges::all_of(operands, &Interval::exact)) {
    return increasing(op, operands);
  }
  const Interval a = operands[0];
  const DType dtype = dtype_of(a);
  switch (ir::describe(op).interval_rule) {
    case Rule::only_if_certain:
      return only_if_certain(op, operands);
    case Rule::increasing:
      return increasing(op, operands);
    case Rule::decreasing:
      return increasing(op, std::array{reversed(a)});
    case Rule::increasing_on_booleans:
      return dtype == DType::boolean ? increasing(op, operands) : only_if_certain(op, operands);
    case Rule::unit_slope: {
      const ValueId at_low = write_.map(op, {a.low});
      return loosened_by({at_low, at_low}, write_.map(MapOp::sub, {a.high, a.low}));
    }
    case Rule::corners:
      return corners(op, ends(a), operands[1]);
    case Rule::magnitude:
      return magnitude(a);
    case Rule::increasing_in_magnitude: {
      std::vector<Interval> sizes;
      for (const Interval operand : operands) {
        sizes.push_back(magnitude(operand));
      }
      return increasing(op, sizes);
    }
    case Rule::increasing_between_poles:
      return between_poles(op, a);
    case Rule::monotonic_on_each_side: {
      const ValueId is_known = write_.map(MapOp::le, {a.low, a.high});
      return known_where(write_.both(is_known, write_.negation(holds_zero(a))),
                         at_points(op, ends(a)));
    }
    case Rule::angle:
      return angle(a, operands[1]);
    case Rule::log_gamma:
      return log_gamma(a);
    case Rule::difference:
      return increasing(op, std::array{a, reversed(operands[1])});
    case Rule::quotient:
      return is_float(dtype) ? quotient(a, operands[1]) : only_if_certain(op, operands);
    case Rule::power:
      return power(a, operands[1]);
    case Rule::comparison:
      return compare(op, a, operands[1]);
    case Rule::selection:
      return select(a, operands[1], operands[2]);
    case Rule::conversion:
      break;
  }
  internal_error("the bounds of {} depend on the dtype of its result", name_of(op));
}

// A rounded result needs nothing: all who compute it round alike, and rounding keeps order.
Interval Intervals::loosened_for(ir::Accuracy accuracy, Interval value) {
  switch (accuracy) {
    case ir::Accuracy::few_ulps:
      return loosened(value, arithmetic_error * unit_roundoff(dtype_of(value)));
    case ir::Accuracy::relative:
      return loosened(value, function_error_, flushed);
    case ir::Accuracy::absolute:
      return loosened(value, function_error_, function_error_);
    case ir::Accuracy::exact:
    case ir::Accuracy::rounded:
      break;
  }
  return value;
}

Interval Intervals::maybe_rounded(Interval value, DType dtype) {
  if (dtype == compute_type(dtype)) {
    return value;
  }
  return loosened(value, 1.25 * unit_roundoff(dtype), dtype == DType::f16 ? smallest_f16 : 0);
}

// By scaling, so that an infinite bound stays infinite.
Interval Intervals::loosened(Interval value, double relative, double absolute) {
  if (!is_float(dtype_of(value))) {
    return value;
  }
  const ValueId shrink = write_.constant(value.low, 1 - relative);
  const ValueId grow = write_.constant(value.low, 1 + relative);
  const auto outermost = [&](MapOp pick, ValueId end) {
    return write_.map(pick,
                      {write_.map(MapOp::mul, {end, shrink}), write_.map(MapOp::mul, {end, grow})});
  };
  const Interval scaled{outermost(MapOp::min, value.low), outermost(MapOp::max, value.high)};
  return absolute == 0 ? scaled : loosened_by(scaled, write_.constant(value.low, absolute));
}

Interval Intervals::loosened_by(Interval value, ValueId radius) {
  return {write_.map(MapOp::sub, {value.low, radius}),
          write_.map(MapOp::add, {value.high, radius})};
}

Interval Intervals::magnitude(Interval value) {
  const ValueId at_low = write_.map(MapOp::abs, {value.low});
  const ValueId at_high = write_.map(MapOp::abs, {value.high});
  return {write_.select(holds_zero(value), write_.constant(value.low, 0),
                        write_.map(MapOp::min, {at_low, at_high})),
          write_.map(MapOp::max, {at_low, at_high})};
}

Interval Intervals::known_where(ValueId condition, Interval value) {
  const ir::Type type = write_.graph().type(value.low);
  ir::Scalar lowest = std::numeric_limits<double>::quiet_NaN();
  ir::Scalar highest = lowest;
  if (!is_float(type.dtype)) {
    lowest = Size(ir::integer_range(type.dtype).first);
    highest = Size(ir::integer_range(type.dtype).second);
  }
  return {write_.select(condition, value.low, write_.constant(type, lowest)),
          write_.select(condition, value.high, write_.constant(type, highest))};
}

ValueId Intervals::is_certain(Interval value) {
  return write_.map(MapOp::eq, {value.low, value.high});
}

Interval Intervals::cast(Interval value, DType dtype) {
  const ValueId low = write_.widened(write_.cast(value.low, dtype));
  if (value.exact()) {
    return {low, low};
  }
  if (dtype == DType::boolean) {
    const ValueId zero = write_.constant(value.low, 0);
    return compare(MapOp::ne, value, {zero, zero});
  }
  const Interval result{low, write_.widened(write_.cast(value.high, dtype))};
  if (is_float(dtype)) {
    return result;
  }
  // Outside the integer's range a cast does not keep order.
  const auto [lowest, highest] = ir::integer_range(dtype);
  const Interval real = cast(value, DType::f32);
  const ValueId floor = write_.constant(real.low, static_cast<double>(lowest) - 1);
  const ValueId ceiling = write_.constant(real.low, static_cast<double>(highest) + 1);
  return known_where(write_.both(write_.map(MapOp::lt, {floor, real.low}),
                                 write_.map(MapOp::lt, {real.high, ceiling})),
                     result);
}

Interval Intervals::increasing(MapOp op, std::span<const Interval> operands) {
  return from_both_ends(operands,
                        [&](const std::vector<ValueId>& values) { return write_.map(op, values); });
}

Interval Intervals::corners(MapOp op, std::vector<ValueId> left, Interval right) {
  std::vector<ValueId> values;
  for (const ValueId a : left) {
    for (const ValueId b : ends(right)) {
      values.push_back(write_.map(op, {a, b}));
    }
  }
  return hull(values);
}

Interval Intervals::at_points(MapOp op, std::vector<ValueId> points) {
  for (ValueId& point : points) {
    point = write_.map(op, {point});
  }
  return hull(points);
}

Interval Intervals::hull(const std::vector<ValueId>& values) {
  Interval result{values.front(), values.front()};
  for (const ValueId value : std::span(values).subspan(1)) {
    result = {write_.map(MapOp::min, {result.low, value}),
              write_.map(MapOp::max, {result.high, value})};
  }
  return result;
}

Interval Intervals::quotient(Interval dividend, Interval divisor) {
  const Interval result = corners(MapOp::div, ends(dividend), divisor);
  return divisor.exact() ? result : known_where(write_.negation(holds_zero(divisor)), result);
}

// An even power turns at 0, and a negative one has a pole there.
Interval Intervals::power(Interval base, Interval exponent) {
  const ValueId zero = write_.constant(base.low, 0);
  std::vector<ValueId> bases = ends(base);
  bases.push_back(write_.select(holds_zero(base), zero, base.low));
  const ValueId has_pole =
      write_.both(holds_zero(base), write_.map(MapOp::lt, {exponent.low, zero}));
  return known_where(write_.negation(has_pole), corners(MapOp::pow, std::move(bases), exponent));
}

Interval Intervals::between_poles(MapOp op, Interval value) {
  const Interval result = increasing(op, std::array{value});
  const ValueId width = write_.map(MapOp::sub, {value.high, value.low});
  return known_where(write_.both(write_.map(MapOp::lt, {width, write_.constant(width, 1)}),
                                 write_.map(MapOp::le, {result.low, result.high})),
                     result);
}

// The angle jumps across the negative x axis and at the origin. Elsewhere a box's corners bound it.
Interval Intervals::angle(Interval y, Interval x) {
  const ValueId reaches_left = write_.map(MapOp::le, {x.low, write_.constant(x.low, 0)});
  return known_where(write_.negation(write_.both(holds_zero(y), reaches_left)),
                     corners(MapOp::atan2, ends(y), x));
}

// Above zero it is convex, and below zero it has a pole at each integer.
Interval Intervals::log_gamma(Interval value) {
  constexpr double place_of_minimum = 1.4616321449683623;
  const ValueId above =
      write_.map(MapOp::max, {value.low, write_.constant(value.low, place_of_minimum)});
  const ValueId lowest = write_.map(MapOp::min, {above, value.high});
  const ValueId is_positive = write_.map(MapOp::lt, {write_.constant(value.low, 0), value.low});
  return known_where(write_.either(is_positive, is_certain(value)),
                     at_points(MapOp::lgamma, {value.low, value.high, lowest}));
}

// "Possibly" is written as "not surely the opposite", so that it holds where a bound is NaN.
Interval Intervals::compare(MapOp op, Interval a, Interval b) {
  const ValueId known =
      write_.both(write_.map(MapOp::le, {a.low, a.high}), write_.map(MapOp::le, {b.low, b.high}));
  const auto surely = [&](MapOp order, Interval left, Interval right) {
    return write_.both(known, write_.map(order, {left.high, right.low}));
  };
  if (op == MapOp::lt || op == MapOp::le) {
    const MapOp opposite = op == MapOp::lt ? MapOp::le : MapOp::lt;
    return {surely(op, a, b), write_.negation(surely(opposite, b, a))};
  }
  const ValueId equal = write_.both(surely(MapOp::le, a, b), surely(MapOp::le, b, a));
  const ValueId unequal = write_.either(surely(MapOp::lt, a, b), surely(MapOp::lt, b, a));
  return op == MapOp::eq ? Interval{equal, write_.negation(unequal)}
                         : Interval{unequal, write_.negation(equal)};
}

Interval Intervals::select(Interval condition, Interval a, Interval b) {
  const auto end = [&](MapOp outermost, ValueId of_a, ValueId of_b) {
    const ValueId if_surely = write_.select(condition.low, of_a, of_b);
    return condition.exact()
               ? if_surely
               : write_.map(outermost, {if_surely, write_.select(condition.high, of_a, of_b)});
  };
  return {end(MapOp::min, a.low, b.low), end(MapOp::max, a.high, b.high)};
}

Interval Intervals::only_if_certain(MapOp op, std::span<const Interval> operands) {
  std::vector<ValueId> lows{operands[0].low};
  ValueId certain = is_certain(operands[0]);
  for (const Interval& operand : operands.subspan(1)) {
    lows.push_back(operand.low);
    certain = write_.both(certain, is_certain(operand));
  }
  const ValueId value = write_.map(op, lows);
  return known_where(certain, {value, value});
}

ValueId Intervals::holds_zero(Interval value) {
  const ValueId zero = write_.constant(value.low, 0);
  return write_.both(write_.map(MapOp::le, {value.low, zero}),
                     write_.map(MapOp::le, {zero, value.high}));
}

}  // namespace rabbet::tune
