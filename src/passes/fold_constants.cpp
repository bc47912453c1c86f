// Computes operations on constants ahead, where the result is the very one that a kernel gives.
//
// That leaves out functions whose last bit depends on the library, whatever would have to round to
// a narrow float, and integer operations that may fail when the program runs.
#include <algorithm>
#include <cmath>

#include "passes/rules.h"
#include "passes/view_chain.h"

namespace rabbet::passes {
namespace {

using Folded = std::optional<ir::Scalar>;

double with_compute_precision(double number, DType dtype) {
  return dtype == DType::f64 ? number : static_cast<float>(number);
}

// True only if the dtype holds the number as it is, once that has the compute type's precision.
bool needs_no_rounding(double number, DType dtype) {
  if (dtype == compute_type(dtype) || number == 0) {
    return true;
  }
  if (dtype != DType::f16 && dtype != DType::bf16) {
    return false;
  }
  if (!std::isfinite(number)) {
    return true;
  }
  int exponent = 0;
  const double digits = std::ldexp(std::frexp(number, &exponent), dtype == DType::f16 ? 11 : 8);
  const int exponent_limit = dtype == DType::f16 ? 13 : 125;
  return digits == std::trunc(digits) && std::abs(exponent) <= exponent_limit;
}

std::int64_t wrapped(std::uint64_t bits, DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return bits != 0 ? 1 : 0;
    case DType::u8:
      return static_cast<std::uint8_t>(bits);
    case DType::i8:
      return static_cast<std::int8_t>(bits);
    case DType::i16:
      return static_cast<std::int16_t>(bits);
    case DType::i32:
      return static_cast<std::int32_t>(bits);
    default:
      return static_cast<std::int64_t>(bits);
  }
}

template <class T>
bool compare(MapOp op, T a, T b) {
  if (op == MapOp::eq || op == MapOp::ne) {
    return (a == b) == (op == MapOp::eq);
  }
  return op == MapOp::lt ? a < b : a <= b;
}

// Doubles are wide enough that rounding these twice, for f32, is the same as rounding once.
std::optional<double> float_result(MapOp op, double a, double b) {
  switch (op) {
    case MapOp::cast:
    case MapOp::convert:
      return a;
    case MapOp::neg:
      return -a;
    case MapOp::abs:
      return std::fabs(a);
    case MapOp::add:
      return a + b;
    case MapOp::sub:
      return a - b;
    case MapOp::mul:
      return a * b;
    case MapOp::div:
      return a / b;
    case MapOp::sqrt:
      return std::sqrt(a);
    case MapOp::floor:
      return std::floor(a);
    case MapOp::ceil:
      return std::ceil(a);
    case MapOp::trunc:
      return std::trunc(a);
    default:
      return std::nullopt;
  }
}

std::optional<std::uint64_t> integer_result(const ir::Map& map, std::int64_t a, std::int64_t b) {
  const auto a_bits = static_cast<std::uint64_t>(a);
  const auto b_bits = static_cast<std::uint64_t>(b);
  switch (map.op) {
    case MapOp::cast:
    case MapOp::convert:
      return a_bits;
    case MapOp::neg:
      return -a_bits;
    case MapOp::add:
      return a_bits + b_bits;
    case MapOp::sub:
      return a_bits - b_bits;
    case MapOp::mul:
      return a_bits * b_bits;
    case MapOp::min:
      return std::min(a, b);
    case MapOp::max:
      return std::max(a, b);
    case MapOp::bit_not:
      return map.dtype == DType::boolean ? a_bits ^ 1 : ~a_bits;
    case MapOp::bit_and:
      return a_bits & b_bits;
    case MapOp::bit_or:
      return a_bits | b_bits;
    case MapOp::bit_xor:
      return a_bits ^ b_bits;
    default:
      return is_comparison(map.op) ? std::optional(compare(map.op, a, b)) : std::nullopt;
  }
}

Folded fold_floats(const ir::Map& map, DType operands, double a, double b) {
  a = with_compute_precision(a, operands);
  b = with_compute_precision(b, operands);
  if (is_comparison(map.op)) {
    const bool as_stored = needs_no_rounding(a, operands) && needs_no_rounding(b, operands);
    return as_stored ? Folded(Size(compare(map.op, a, b))) : std::nullopt;
  }
  const std::optional<double> result = float_result(map.op, a, b);
  if (!result || !is_float(map.dtype)) {
    return std::nullopt;
  }
  const bool may_keep_precision = map.op != MapOp::cast && byte_size(map.dtype) > 1;
  if (!may_keep_precision && !needs_no_rounding(*result, map.dtype)) {
    return std::nullopt;
  }
  return with_compute_precision(*result, map.dtype);
}

Folded fold_integers(const ir::Map& map, DType operands, const Size& a, const Size& b) {
  const bool varies = a.varies() || b.varies();
  const std::int64_t first = wrapped(a.value(), operands);
  if (is_float(map.dtype)) {
    // A float constant is a literal in its kernel, so it must not follow a size that varies.
    constexpr std::int64_t exact_limit = std::int64_t{1} << 53;
    if (varies || first < -exact_limit || first > exact_limit) {
      return std::nullopt;
    }
    return fold_floats(map, DType::f64, static_cast<double>(first), 0);
  }
  const std::optional<std::uint64_t> bits =
      integer_result(map, first, wrapped(b.value(), operands));
  if (!bits) {
    return std::nullopt;
  }
  const std::int64_t result = wrapped(*bits, map.dtype);
  return varies ? Size::varying(result) : Size(result);
}

}  // namespace

Rewritten fold_constants(Editor& editor, ir::ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || map->op == MapOp::select) {
    return std::nullopt;
  }
  const ir::Constant* a = constant_of(graph, node.operands.front());
  const ir::Constant* b = a != nullptr ? constant_of(graph, node.operands.back()) : nullptr;
  if (b == nullptr) {
    return std::nullopt;
  }
  const Folded result =
      is_float(a->dtype)
          ? fold_floats(*map, a->dtype, std::get<double>(a->value), std::get<double>(b->value))
          : fold_integers(*map, a->dtype, std::get<Size>(a->value), std::get<Size>(b->value));
  if (!result) {
    return std::nullopt;
  }
  return editor.constant(map->dtype, *result, graph.shape(value));
}

}  // namespace rabbet::passes
