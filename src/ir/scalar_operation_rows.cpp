// One row for each scalar operation; ir/scalar_operations.h explains the columns.
//
// The rows are the cases of a switch, so that the compiler reports one that is missing or doubled.
#include <algorithm>
#include <cmath>

#include "ir/scalar_operations.h"
#include "support/fail.h"

namespace rabbet::ir {
namespace {

using Int = std::int64_t;

// Arithmetic on these wraps, where that on signed integers would be undefined.
std::uint64_t wrapping(Int value) {
  return static_cast<std::uint64_t>(value);
}

Int negated(Int a, Int = 0) {
  return static_cast<Int>(0 - wrapping(a));
}

Int nonzero(Int divisor) {
  if (divisor == 0) {
    throw ZeroDivisionError("integer division by zero");
  }
  return divisor;
}

// The least integer's quotient by -1 wraps, where the processor would trap.
Int quotient(Int a, Int b) {
  return b == -1 ? negated(a) : a / nonzero(b);
}

Int remainder(Int a, Int b) {
  return b == -1 ? 0 : a % nonzero(b);
}

Int checked(Int index, Int extent) {
  if (index < 0 || index >= extent) {
    throw IndexError(
        fmt::format("index {} is out of range for an axis of extent {}", index, extent));
  }
  return index;
}

Int shifted_left(Int a, Int count) {
  return wrapping(count) < 64 ? static_cast<Int>(wrapping(a) << count) : 0;
}

Int shifted_right(Int a, Int count) {
  return a >> std::min<std::uint64_t>(wrapping(count), 63);
}

// std::lgamma writes the sign to a global variable, which threads would share.
double log_gamma(double a, double = 0) {
  int sign = 0;
  return lgamma_r(a, &sign);
}

bool is_narrow_float(DType dtype) {
  return compute_type(dtype) != dtype;
}

bool is_f64(DType dtype) {
  return dtype == DType::f64;
}

constexpr OperationCosts simple{{0.6, 1}};
constexpr OperationCosts sign_change{{0.6, 0}};    // a GPU has it as a modifier of an operand
constexpr OperationCosts half_of_fma{{0.6, 0.8}};  // some pairs become one multiply-add

// For a function that the CPU approximates in vectors of f32, and leaves to libm in f64.
constexpr OperationCosts approximated(double gpu_instructions) {
  return {{18, gpu_instructions}, is_f64, {0, gpu_instructions, 40}};
}

}  // namespace

// Each is an evaluation by an expression in `a` and `b`.
#define FLOATS(expression) [](double a, [[maybe_unused]] double b) -> double { return expression; }
#define INTEGERS(expression) [](Int a, [[maybe_unused]] Int b) -> Int { return expression; }

std::optional<ScalarOperation> scalar_operation_row(MapOp op) {
  using Row = ScalarOperation;
  using Takes = Signature;
  using Rule = IntervalRule;
  using enum Accuracy;
  // clang-format off
  switch (op) {
    // name, arity, signature, interval rule, accuracy, costs {CPU, GPU}, evaluation, traits
    case MapOp::cast:
      return Row{"cast", 1, Takes::conversion, Rule::conversion, rounded,
                 {{1, 0.5}, is_narrow_float, {10, 1.5}}, {}};
    case MapOp::convert:
      return Row{"convert", 1, Takes::conversion, Rule::conversion, rounded, simple, {}};

    case MapOp::neg:
      return Row{"neg", 1, Takes::numbers, Rule::decreasing, exact, sign_change,
                 {FLOATS(-a), negated},
                 {.folds_floats = true, .folds_integers = true, .analytic = true}};
    case MapOp::abs:
      return Row{"abs", 1, Takes::numbers, Rule::magnitude, exact, sign_change,
                 {FLOATS(std::abs(a)), INTEGERS(a < 0 ? negated(a) : a)}, {.folds_floats = true}};
    case MapOp::add:
      return Row{"add", 2, Takes::numbers, Rule::increasing, rounded, half_of_fma,
                 {FLOATS(a + b), INTEGERS(wrapping(a) + wrapping(b))},
                 {.folds_floats = true, .folds_integers = true, .commutes = true, .analytic = true,
                  .neutral = -0.0}};
    case MapOp::sub:
      return Row{"sub", 2, Takes::numbers, Rule::difference, rounded, simple,
                 {FLOATS(a - b), INTEGERS(wrapping(a) - wrapping(b))},
                 {.folds_floats = true, .folds_integers = true, .analytic = true, .neutral = 0.0}};
    case MapOp::mul:  // may become part of a multiply-add, which rounds otherwise
      return Row{"mul", 2, Takes::numbers, Rule::corners, few_ulps, half_of_fma,
                 {FLOATS(a * b), INTEGERS(wrapping(a) * wrapping(b))},
                 {.folds_floats = true, .folds_integers = true, .commutes = true, .analytic = true,
                  .neutral = 1.0}};
    case MapOp::div:
      return Row{"div", 2, Takes::numbers, Rule::quotient, few_ulps,
                 {{11, 7}, is_integer, {0, 25, 25}},
                 {FLOATS(a / b), quotient}, {.folds_floats = true, .neutral = 1.0}};
    case MapOp::rem:
      return Row{"rem", 2, Takes::numbers, Rule::only_if_certain, rounded, {{0, 60, 25}},
                 {FLOATS(std::fmod(a, b)), remainder}};
    case MapOp::min:
      return Row{"min", 2, Takes::any, Rule::increasing, exact, simple,
                 {FLOATS(std::isnan(b) ? b : std::min(a, b)), INTEGERS(std::min(a, b))},
                 {.folds_integers = true}};
    case MapOp::max:
      return Row{"max", 2, Takes::any, Rule::increasing, exact, simple,
                 {FLOATS(std::isnan(b) ? b : std::max(a, b)), INTEGERS(std::max(a, b))},
                 {.folds_integers = true}};

    case MapOp::floor:
      return Row{"floor", 1, Takes::floats, Rule::increasing, rounded, simple,
                 {FLOATS(std::floor(a))}, {.folds_floats = true}};
    case MapOp::ceil:
      return Row{"ceil", 1, Takes::floats, Rule::increasing, rounded, simple,
                 {FLOATS(std::ceil(a))}, {.folds_floats = true}};
    case MapOp::trunc:
      return Row{"trunc", 1, Takes::floats, Rule::increasing, rounded, simple,
                 {FLOATS(std::trunc(a))}, {.folds_floats = true}};
    case MapOp::round:
      return Row{"round", 1, Takes::floats, Rule::increasing, rounded, simple,
                 {FLOATS(std::nearbyint(a))}};
    case MapOp::sqrt:
      return Row{"sqrt", 1, Takes::floats, Rule::increasing, few_ulps, {{25, 8}},
                 {FLOATS(std::sqrt(a))}, {.folds_floats = true, .wants_positive = true}};
    case MapOp::rsqrt:
      return Row{"rsqrt", 1, Takes::floats, Rule::decreasing, few_ulps, {{25, 4}},
                 {FLOATS(1 / std::sqrt(a))}, {.wants_positive = true}};
    case MapOp::exp:
      return Row{"exp", 1, Takes::floats, Rule::increasing, relative, {{11, 8}},
                 {FLOATS(std::exp(a))}};
    case MapOp::expm1:
      return Row{"expm1", 1, Takes::floats, Rule::increasing, absolute, {{50, 25}},
                 {FLOATS(std::expm1(a))}};
    case MapOp::log:
      return Row{"log", 1, Takes::floats, Rule::increasing, absolute, {{50, 25}},
                 {FLOATS(std::log(a))}, {.wants_positive = true}};
    case MapOp::log1p:
      return Row{"log1p", 1, Takes::floats, Rule::increasing, absolute, {{50, 25}},
                 {FLOATS(std::log1p(a))}};
    case MapOp::sin:
      return Row{"sin", 1, Takes::floats, Rule::unit_slope, absolute, {{50, 60}},
                 {FLOATS(std::sin(a))}};
    case MapOp::cos:
      return Row{"cos", 1, Takes::floats, Rule::unit_slope, absolute, {{50, 60}},
                 {FLOATS(std::cos(a))}};
    case MapOp::tanh:  // on a GPU, priced as part of 1 + tanh(x), which it nearly always is
      return Row{"tanh", 1, Takes::floats, Rule::increasing, absolute, approximated(5),
                 {FLOATS(std::tanh(a))}, {.analytic = true}};
    case MapOp::erf:
      return Row{"erf", 1, Takes::floats, Rule::increasing, absolute, approximated(11),
                 {FLOATS(std::erf(a))}};
    case MapOp::sigmoid:
      return Row{"sigmoid", 1, Takes::floats, Rule::increasing, absolute, approximated(8),
                 {FLOATS(1 / (1 + std::exp(-a)))}, {.analytic = true}};
    case MapOp::pow:
      return Row{"pow", 2, Takes::floats, Rule::power, relative, {{120, 60}},
                 {FLOATS(std::pow(a, b))}, {.wants_positive = true, .neutral = 1.0}};

    case MapOp::bit_not:
      return Row{"bit_not", 1, Takes::bits, Rule::decreasing, rounded, simple,
                 {.integers = INTEGERS(~a)}, {.folds_integers = true}};
    case MapOp::bit_and:
      return Row{"bit_and", 2, Takes::bits, Rule::increasing_on_booleans, rounded, simple,
                 {.integers = INTEGERS(a & b)},
                 {.folds_integers = true, .commutes = true, .neutral = -1.0}};
    case MapOp::bit_or:
      return Row{"bit_or", 2, Takes::bits, Rule::increasing_on_booleans, rounded, simple,
                 {.integers = INTEGERS(a | b)},
                 {.folds_integers = true, .commutes = true, .neutral = 0.0}};
    case MapOp::bit_xor:
      return Row{"bit_xor", 2, Takes::bits, Rule::only_if_certain, rounded, simple,
                 {.integers = INTEGERS(a ^ b)},
                 {.folds_integers = true, .commutes = true, .neutral = 0.0}};

    case MapOp::eq:
      return Row{"eq", 2, Takes::comparison, Rule::comparison, rounded, simple,
                 {FLOATS(a == b), INTEGERS(a == b)},
                 {.folds_floats = true, .folds_integers = true}};
    case MapOp::ne:
      return Row{"ne", 2, Takes::comparison, Rule::comparison, rounded, simple,
                 {FLOATS(a != b), INTEGERS(a != b)},
                 {.folds_floats = true, .folds_integers = true}};
    case MapOp::lt:
      return Row{"lt", 2, Takes::comparison, Rule::comparison, rounded, simple,
                 {FLOATS(a < b), INTEGERS(a < b)}, {.folds_floats = true, .folds_integers = true}};
    case MapOp::le:
      return Row{"le", 2, Takes::comparison, Rule::comparison, rounded, simple,
                 {FLOATS(a <= b), INTEGERS(a <= b)},
                 {.folds_floats = true, .folds_integers = true}};

    case MapOp::select:
      return Row{"select", 3, Takes::selection, Rule::selection, exact, simple, {}};
    case MapOp::checked_index:
      return Row{"checked_index", 2, Takes::i64, Rule::increasing, rounded, simple,
                 {.integers = checked}};

    case MapOp::tan:
      return Row{"tan", 1, Takes::floats, Rule::increasing_between_poles, absolute, {{30, 60}},
                 {FLOATS(std::tan(a))}};
    case MapOp::asin:
      return Row{"asin", 1, Takes::floats, Rule::increasing, absolute, {{25, 25}},
                 {FLOATS(std::asin(a))}};
    case MapOp::acos:
      return Row{"acos", 1, Takes::floats, Rule::decreasing, absolute, {{25, 25}},
                 {FLOATS(std::acos(a))}};
    case MapOp::atan:
      return Row{"atan", 1, Takes::floats, Rule::increasing, absolute, {{25, 20}},
                 {FLOATS(std::atan(a))}};
    case MapOp::sinh:
      return Row{"sinh", 1, Takes::floats, Rule::increasing, absolute, {{25, 25}},
                 {FLOATS(std::sinh(a))}};
    case MapOp::cosh:
      return Row{"cosh", 1, Takes::floats, Rule::increasing_in_magnitude, relative, {{25, 15}},
                 {FLOATS(std::cosh(a))}};
    case MapOp::asinh:
      return Row{"asinh", 1, Takes::floats, Rule::increasing, absolute, {{50, 45}},
                 {FLOATS(std::asinh(a))}};
    case MapOp::acosh:
      return Row{"acosh", 1, Takes::floats, Rule::increasing, absolute, {{50, 40}},
                 {FLOATS(std::acosh(a))}};
    case MapOp::atanh:
      return Row{"atanh", 1, Takes::floats, Rule::increasing, absolute, {{40, 35}},
                 {FLOATS(std::atanh(a))}};
    case MapOp::exp2:
      return Row{"exp2", 1, Takes::floats, Rule::increasing, relative, {{15, 4}},
                 {FLOATS(std::exp2(a))}};
    case MapOp::log2:
      return Row{"log2", 1, Takes::floats, Rule::increasing, absolute, {{50, 25}},
                 {FLOATS(std::log2(a))}, {.wants_positive = true}};
    case MapOp::log10:
      return Row{"log10", 1, Takes::floats, Rule::increasing, absolute, {{50, 25}},
                 {FLOATS(std::log10(a))}, {.wants_positive = true}};
    case MapOp::erfc:
      return Row{"erfc", 1, Takes::floats, Rule::decreasing, relative, {{40, 40}},
                 {FLOATS(std::erfc(a))}};
    case MapOp::lgamma:
      return Row{"lgamma", 1, Takes::floats, Rule::log_gamma, absolute, {{200, 120}},
                 {log_gamma}, {.wants_positive = true}};
    case MapOp::atan2:
      return Row{"atan2", 2, Takes::floats, Rule::angle, absolute, {{50, 45}},
                 {FLOATS(std::atan2(a, b))}};
    case MapOp::hypot:
      return Row{"hypot", 2, Takes::floats, Rule::increasing_in_magnitude, relative, {{25, 20}},
                 {FLOATS(std::hypot(a, b))}};

    case MapOp::shift_left:
      return Row{"shift_left", 2, Takes::integers, Rule::only_if_certain, rounded, simple,
                 {.integers = shifted_left}, {.folds_integers = true, .neutral = 0.0}};
    case MapOp::shift_right:
      return Row{"shift_right", 2, Takes::integers, Rule::only_if_certain, rounded, simple,
                 {.integers = shifted_right}, {.folds_integers = true, .neutral = 0.0}};
    case MapOp::bit_cast:
      return Row{"bit_cast", 1, Takes::bit_cast, Rule::monotonic_on_each_side, rounded, {{0, 0}},
                 {}};
  }
  // clang-format on
  return std::nullopt;
}

#undef FLOATS
#undef INTEGERS

}  // namespace rabbet::ir
