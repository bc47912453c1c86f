#include "ir/scalar_operations.h"

#include <algorithm>
#include <cmath>

#include "support/fail.h"

namespace rabbet::ir {
namespace {

std::int64_t divide(MapOp op, std::int64_t a, std::int64_t b) {
  if (b == 0) {
    throw ZeroDivisionError("integer division by zero");
  }
  if (b == -1) {  // The least integer's quotient wraps, where the processor would trap.
    return op == MapOp::div ? static_cast<std::int64_t>(0 - static_cast<std::uint64_t>(a)) : 0;
  }
  return op == MapOp::div ? a / b : a % b;
}

std::uint64_t apply_modulo_2_64(MapOp op, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  switch (op) {
    case MapOp::neg:
      return 0 - x;
    case MapOp::abs:
      return a < 0 ? 0 - x : x;
    case MapOp::add:
      return x + y;
    case MapOp::sub:
      return x - y;
    case MapOp::mul:
      return x * y;
    case MapOp::div:
    case MapOp::rem:
      return divide(op, a, b);
    case MapOp::min:
      return std::min(a, b);
    case MapOp::max:
      return std::max(a, b);
    case MapOp::bit_not:
      return ~x;
    case MapOp::bit_and:
      return x & y;
    case MapOp::bit_or:
      return x | y;
    case MapOp::bit_xor:
      return x ^ y;
    case MapOp::checked_index:
      if (a < 0 || a >= b) {
        throw IndexError(fmt::format("index {} is out of range for an axis of extent {}", a, b));
      }
      return x;
    default:
      internal_error("{} is not an operation on integers", name_of(op));
  }
}

}  // namespace

std::int64_t wrap_to(DType dtype, std::int64_t value) {
  if (dtype == DType::boolean) {
    return value != 0 ? 1 : 0;
  }
  if (dtype == DType::u8) {
    return value & 0xff;
  }
  const int unused_bits = 64 - 8 * byte_size(dtype);
  return (value << unused_bits) >> unused_bits;
}

std::pair<std::int64_t, std::int64_t> integer_range(DType dtype) {
  if (dtype == DType::boolean || dtype == DType::u8) {
    return {0, dtype == DType::u8 ? 255 : 1};
  }
  const std::int64_t largest = INT64_MAX >> (64 - 8 * byte_size(dtype));
  return {-largest - 1, largest};
}

double apply_to_floats(MapOp op, double a, double b) {
  switch (op) {
    case MapOp::neg:
      return -a;
    case MapOp::abs:
      return std::abs(a);
    case MapOp::add:
      return a + b;
    case MapOp::sub:
      return a - b;
    case MapOp::mul:
      return a * b;
    case MapOp::div:
      return a / b;
    case MapOp::rem:
      return std::fmod(a, b);
    case MapOp::min:
      return std::isnan(b) ? b : std::min(a, b);
    case MapOp::max:
      return std::isnan(b) ? b : std::max(a, b);
    case MapOp::floor:
      return std::floor(a);
    case MapOp::ceil:
      return std::ceil(a);
    case MapOp::trunc:
      return std::trunc(a);
    case MapOp::round:
      return std::nearbyint(a);
    case MapOp::sqrt:
      return std::sqrt(a);
    case MapOp::rsqrt:
      return 1 / std::sqrt(a);
    case MapOp::exp:
      return std::exp(a);
    case MapOp::expm1:
      return std::expm1(a);
    case MapOp::log:
      return std::log(a);
    case MapOp::log1p:
      return std::log1p(a);
    case MapOp::sin:
      return std::sin(a);
    case MapOp::cos:
      return std::cos(a);
    case MapOp::tanh:
      return std::tanh(a);
    case MapOp::erf:
      return std::erf(a);
    case MapOp::sigmoid:
      return 1 / (1 + std::exp(-a));
    case MapOp::pow:
      return std::pow(a, b);
    default:
      internal_error("{} is not an operation on floats", name_of(op));
  }
}

std::int64_t apply_to_integers(MapOp op, DType dtype, std::int64_t a, std::int64_t b) {
  const auto result = static_cast<std::int64_t>(apply_modulo_2_64(op, a, b));
  return dtype == DType::boolean ? result & 1 : wrap_to(dtype, result);
}

}  // namespace rabbet::ir
