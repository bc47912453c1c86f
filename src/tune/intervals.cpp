#include "tune/intervals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/scalar_operations.h"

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
  switch (map.op) {
    case MapOp::convert:
      if (is_float(map.dtype) && byte_size(map.dtype) == 2) {
        return maybe_rounded(cast(operands[0], DType::f32), map.dtype);
      }
      return cast(operands[0], map.dtype);
    case MapOp::cast:
      return cast(operands[0], map.dtype);
    // These give one of their operands, whose bounds already allow for its rounding.
    case MapOp::neg:
    case MapOp::abs:
    case MapOp::min:
    case MapOp::max:
    case MapOp::select:
      return unrounded(map.op, operands);
    default:
      return maybe_rounded(loosened_for(map.op, unrounded(map.op, operands)), map.dtype);
  }
}

Interval Intervals::unrounded(MapOp op, std::span<const Interval> operands) {
  if (std::ranges::all_of(operands, &Interval::exact)) {
    return increasing(op, operands);
  }
  const Interval a = operands[0];
  const DType dtype = dtype_of(a);
  switch (op) {
    case MapOp::neg:
    case MapOp::rsqrt:
    case MapOp::bit_not:
      return increasing(op, std::array{reversed(a)});
    case MapOp::abs:
      return magnitude(a);
    case MapOp::sub:
      return increasing(op, std::array{a, reversed(operands[1])});
    case MapOp::mul:
      return corners(op, ends(a), operands[1]);
    case MapOp::div:
      return is_float(dtype) ? quotient(a, operands[1]) : only_if_certain(op, operands);
    case MapOp::pow:
      return power(a, operands[1]);
    case MapOp::sin:
    case MapOp::cos: {
      const ValueId at_low = write_.map(op, {a.low});
      return loosened_by({at_low, at_low}, write_.map(MapOp::sub, {a.high, a.low}));
    }
    case MapOp::eq:
    case MapOp::ne:
    case MapOp::lt:
    case MapOp::le:
      return compare(op, a, operands[1]);
    case MapOp::select:
      return select(a, operands[1], operands[2]);
    case MapOp::bit_and:
    case MapOp::bit_or:
      return dtype == DType::boolean ? increasing(op, operands) : only_if_certain(op, operands);
    case MapOp::bit_xor:
    case MapOp::rem:
      return only_if_certain(op, operands);
    default:
      return increasing(op, operands);
  }
}

// Sums and differences need nothing: all who compute them round alike, and rounding keeps order.
Interval Intervals::loosened_for(MapOp op, Interval value) {
  switch (op) {
    case MapOp::mul:
    case MapOp::div:
    case MapOp::sqrt:
    case MapOp::rsqrt:
      return loosened(value, arithmetic_error * unit_roundoff(dtype_of(value)));
    case MapOp::exp:
    case MapOp::pow:
      return loosened(value, function_error_, flushed);
    // Near their zeros these are often computed as a difference.
    case MapOp::expm1:
    case MapOp::log:
    case MapOp::log1p:
    case MapOp::sin:
    case MapOp::cos:
    case MapOp::tanh:
    case MapOp::erf:
    case MapOp::sigmoid:
      return loosened(value, function_error_, function_error_);
    default:
      return value;
  }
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
  std::vector<ValueId> lows;
  std::vector<ValueId> highs;
  for (const Interval& operand : operands) {
    lows.push_back(operand.low);
    highs.push_back(operand.high);
  }
  const ValueId low = write_.map(op, lows);
  return {low, lows == highs ? low : write_.map(op, highs)};
}

Interval Intervals::corners(MapOp op, std::vector<ValueId> left, Interval right) {
  std::vector<ValueId> values;
  for (const ValueId a : left) {
    for (const ValueId b : ends(right)) {
      values.push_back(write_.map(op, {a, b}));
    }
  }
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
  const ValueId value = write_.map(op, {operands[0].low, operands[1].low});
  return known_where(write_.both(is_certain(operands[0]), is_certain(operands[1])), {value, value});
}

ValueId Intervals::holds_zero(Interval value) {
  const ValueId zero = write_.constant(value.low, 0);
  return write_.both(write_.map(MapOp::le, {value.low, zero}),
                     write_.map(MapOp::le, {zero, value.high}));
}

}  // namespace rabbet::tune
