#include "ir/value_range.h"

#include <algorithm>
#include <array>
#include <optional>

#include "ir/scalar_operations.h"
#include "ir/view_chain.h"

namespace rabbet::ir {
namespace {

// Keeps the work on a long chain of arithmetic linear.
constexpr int most_values_followed = 64;
constexpr std::int64_t longest_axis = std::int64_t{1} << 48;

// For an operation that is monotonic in each operand while the other stays fixed.
std::optional<ValueRange> range_at_corners(MapOp op, ValueRange a, ValueRange b) {
  std::array<std::int64_t, 4> corners{};
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const std::int64_t x = i / 2 == 0 ? a.low : a.high;
    const std::int64_t y = i % 2 == 0 ? b.low : b.high;
    const bool overflows = op == MapOp::add   ? __builtin_add_overflow(x, y, &corners[i])
                           : op == MapOp::sub ? __builtin_sub_overflow(x, y, &corners[i])
                                              : __builtin_mul_overflow(x, y, &corners[i]);
    if (overflows) {
      return std::nullopt;
    }
  }
  return ValueRange{std::ranges::min(corners), std::ranges::max(corners)};
}

class RangeFinder {
 public:
  explicit RangeFinder(const Graph& graph) : graph_(graph) {}

  ValueRange of(ValueId value) {
    const ValueRange whole = whole_range(graph_.dtype(value));
    const std::optional<ValueRange> found =
        ++followed_ <= most_values_followed ? unwrapped(value) : std::nullopt;
    return found && found->low >= whole.low && found->high <= whole.high ? *found : whole;
  }

 private:
  // The range of the value before it is wrapped into its dtype.
  std::optional<ValueRange> unwrapped(ValueId value) {
    const Node& node = graph_.producer(base_of(graph_, value));
    if (node.as<Iota>() != nullptr) {
      const Size& extent = graph_.shape(node.results[0])[0];
      return ValueRange{
          0, extent.varies() ? longest_axis : std::max<std::int64_t>(extent.value() - 1, 0)};
    }
    if (const auto* constant = node.as<Constant>()) {
      const Size* number = std::get_if<Size>(&constant->value);
      if (number != nullptr && !number->varies()) {
        return ValueRange{number->value(), number->value()};
      }
    }
    const auto* map = node.as<Map>();
    return map != nullptr && map->dtype != DType::boolean ? of_map(map->op, node) : std::nullopt;
  }

  std::optional<ValueRange> of_map(MapOp op, const Node& node) {
    if (is_float(graph_.dtype(node.operands.back()))) {
      return std::nullopt;
    }
    if (node.operands.size() == 1) {
      return of_unary(op, of(node.operands[0]));
    }
    const ValueRange a = of(node.operands[node.operands.size() - 2]);
    return of_binary(op, a, of(node.operands.back()));
  }

  static std::optional<ValueRange> of_unary(MapOp op, ValueRange a) {
    if (changes_dtype(op)) {
      return a;
    }
    const std::optional<ValueRange> negated = range_at_corners(MapOp::sub, {0, 0}, a);
    if (op == MapOp::abs && negated) {
      return ValueRange{std::max({a.low, negated->low, std::int64_t{0}}),
                        std::max(a.high, negated->high)};
    }
    return op == MapOp::neg ? negated : std::nullopt;
  }

  // Or of a selection between the two.
  static std::optional<ValueRange> of_binary(MapOp op, ValueRange a, ValueRange b) {
    if (op == MapOp::add || op == MapOp::sub || op == MapOp::mul) {
      return range_at_corners(op, a, b);
    }
    if (op == MapOp::min) {
      return ValueRange{std::min(a.low, b.low), std::min(a.high, b.high)};
    }
    if (op == MapOp::max) {
      return ValueRange{std::max(a.low, b.low), std::max(a.high, b.high)};
    }
    if (op == MapOp::select) {
      return ValueRange{std::min(a.low, b.low), std::max(a.high, b.high)};
    }
    if (op == MapOp::div && b.low > 0) {
      return ValueRange{std::min(a.low / b.low, a.low / b.high),
                        std::max(a.high / b.low, a.high / b.high)};
    }
    if (op == MapOp::rem && b.low > 0) {
      return ValueRange{a.low < 0 ? 1 - b.high : 0, b.high - 1};
    }
    if (op == MapOp::bit_and && b.low >= 0) {
      return ValueRange{0, b.high};
    }
    return std::nullopt;
  }

  const Graph& graph_;
  int followed_ = 0;
};

}  // namespace

ValueRange whole_range(DType dtype) {
  const auto [low, high] = integer_range(dtype);
  return {low, high};
}

ValueRange value_range(const Graph& graph, ValueId value) {
  return RangeFinder(graph).of(value);
}

}  // namespace rabbet::ir
