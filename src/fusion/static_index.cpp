#include "fusion/static_index.h"

namespace rabbet::fusion {
namespace {

// Keeps the arithmetic on indices far from overflow.
constexpr std::int64_t largest_index = std::int64_t{1} << 31;

std::optional<ir::Index> combine(MapOp op, const ir::Index& a, const ir::Index& b) {
  const bool by_constant = b.terms().empty();
  if (op == MapOp::add) {
    return a + b;
  }
  if (op == MapOp::mul && (by_constant || a.terms().empty())) {
    return by_constant ? a * b.constant() : b * a.constant();
  }
  if ((op == MapOp::div || op == MapOp::rem) && by_constant && b.constant() > 0) {
    return op == MapOp::div ? a / b.constant() : a % b.constant();
  }
  return std::nullopt;
}

}  // namespace

std::optional<ir::Index> static_index(const TaskGraph& tasks, ir::ValueId value,
                                      const ir::Coordinates& at) {
  const ir::Graph& graph = *tasks.graph;
  const ir::Node& node = graph.producer(value);
  if (graph.dtype(value) != DType::i64 || tasks.is_provided(value)) {
    return std::nullopt;
  }
  if (node.as<ir::Iota>() != nullptr) {
    return at[0];
  }
  if (const auto* constant = node.as<ir::Constant>()) {
    const Size& number = std::get<Size>(constant->value);
    return number >= 0 && number < largest_index ? std::optional<ir::Index>(number) : std::nullopt;
  }
  if (const auto* view = node.as<ir::View>()) {
    const ir::ValueId operand = node.operands[0];
    return static_index(tasks, operand, ir::operand_coordinates(*view, graph.shape(operand), at));
  }
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || node.operands.size() != 2) {
    return std::nullopt;
  }
  const auto a = static_index(tasks, node.operands[0], at);
  const auto b = a ? static_index(tasks, node.operands[1], at) : std::nullopt;
  const bool is_small = b && a->bound() < largest_index && b->bound() < largest_index;
  return is_small ? combine(map->op, *a, *b) : std::nullopt;
}

}  // namespace rabbet::fusion
