#include "ir/scalar_operations.h"

#include <algorithm>
#include <limits>
#include <type_traits>
#include <vector>

#include "support/fail.h"

namespace rabbet::ir {
namespace {

struct Table {
  std::vector<std::optional<ScalarOperation>> rows;  // for each value that a MapOp can hold
  std::vector<MapOp> ops;
};

const Table& table() {
  static const Table built = [] {
    Table result;
    constexpr int last = std::numeric_limits<std::underlying_type_t<MapOp>>::max();
    for (int number = 0; number <= last; ++number) {
      const auto op = static_cast<MapOp>(number);
      if (result.rows.emplace_back(scalar_operation_row(op))) {
        result.ops.push_back(op);
      }
    }
    return result;
  }();
  return built;
}

const std::optional<ScalarOperation>& row_of(MapOp op) {
  return table().rows[static_cast<std::size_t>(op)];
}

}  // namespace

const ScalarOperation& describe(MapOp op) {
  const std::optional<ScalarOperation>& row = row_of(op);
  if (!row) {
    fail("{} is not the number of a scalar operation", static_cast<int>(op));
  }
  return *row;
}

std::span<const MapOp> all_map_ops() {
  return table().ops;
}

std::optional<std::string_view> unmet_requirement(MapOp op, DType dtype) {
  const Signature signature = describe(op).signature;
  if (signature == Signature::numbers && dtype == DType::boolean) {
    return "numbers";
  }
  if (signature == Signature::floats && !is_float(dtype)) {
    return "floats";
  }
  if (signature == Signature::bits && is_float(dtype)) {
    return "integers or booleans";
  }
  if (signature == Signature::integers && !is_integer(dtype)) {
    return "integers";
  }
  if (signature == Signature::bit_cast && byte_size(dtype) < 4) {
    return "f32, i32, f64 or i64";
  }
  if (signature == Signature::i64 && dtype != DType::i64) {
    return "i64";
  }
  return std::nullopt;
}

DType result_dtype(MapOp op, DType operand) {
  if (describe(op).signature != Signature::bit_cast) {
    return is_comparison(op) ? DType::boolean : operand;
  }
  if (is_float(operand)) {
    return operand == DType::f64 ? DType::i64 : DType::i32;
  }
  return operand == DType::i64 ? DType::f64 : DType::f32;
}

MapOp combining_op(ReduceKind kind, DType dtype) {
  switch (kind) {
    case ReduceKind::sum:
      return dtype == DType::boolean ? MapOp::bit_or : MapOp::add;
    case ReduceKind::product:
      return dtype == DType::boolean ? MapOp::bit_and : MapOp::mul;
    case ReduceKind::max:
      return MapOp::max;
    case ReduceKind::min:
      return MapOp::min;
    default:
      internal_error("{} does not combine two elements into one", name_of(kind));
  }
}

bool changes_dtype(MapOp op) {
  return describe(op).signature == Signature::conversion;
}

bool is_transcendental(MapOp op) {
  const Accuracy accuracy = describe(op).accuracy;
  return accuracy == Accuracy::relative || accuracy == Accuracy::absolute;
}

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
  const auto evaluate = describe(op).evaluate.floats;
  if (evaluate == nullptr) {
    internal_error("{} is not an operation on floats", name_of(op));
  }
  return evaluate(a, b);
}

std::int64_t apply_to_integers(MapOp op, DType dtype, std::int64_t a, std::int64_t b) {
  const auto evaluate = describe(op).evaluate.integers;
  if (evaluate == nullptr) {
    internal_error("{} is not an operation on integers", name_of(op));
  }
  const std::int64_t result = evaluate(a, b);
  return dtype == DType::boolean ? result & 1 : wrap_to(dtype, result);
}

}  // namespace rabbet::ir

namespace rabbet {

// The name is empty for a number that is no enumerator. The Python binding relies on that to list
// the operations.
std::string_view name_of(MapOp op) {
  const std::optional<ir::ScalarOperation>& row = ir::row_of(op);
  return row ? row->name : std::string_view();
}

std::optional<MapOp> map_op_named(std::string_view name) {
  const std::span<const MapOp> ops = ir::all_map_ops();
  const auto found = std::ranges::find_if(ops, [&](MapOp op) { return name_of(op) == name; });
  return found != ops.end() ? std::optional(*found) : std::nullopt;
}

int operand_count(MapOp op) {
  return ir::describe(op).arity;
}

bool is_comparison(MapOp op) {
  return ir::describe(op).signature == ir::Signature::comparison;
}

}  // namespace rabbet
