// Rules for elementwise operations.
#include <cmath>

#include "ir/scalar_operations.h"
#include "ir/value_range.h"
#include "ir/view_chain.h"
#include "passes/rules.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

// Keeps the work on a long chain of writes linear.
constexpr int most_values_followed = 64;

const ir::Map* dtype_change(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && ir::changes_dtype(map->op) ? map : nullptr;
}

// Whether the value is sure to carry no more precision than its dtype has.
bool is_rounded(const ir::Graph& graph, ValueId value) {
  if (compute_type(graph.dtype(value)) == graph.dtype(value)) {
    return true;
  }
  // A write through a view of a view nests concatenations and scatters, which only move elements.
  std::vector<ValueId> pending{value};
  for (int visited = 0; visited < most_values_followed && !pending.empty(); ++visited) {
    const ir::Node& base = graph.producer(ir::base_of(graph, pending.back()));
    pending.pop_back();
    const auto* map = base.as<ir::Map>();
    const auto* scatter = base.as<ir::Scatter>();
    if (base.as<ir::Concat>() != nullptr) {
      pending.insert(pending.end(), base.operands.begin(), base.operands.end());
    } else if (scatter != nullptr && !scatter->accumulate) {
      pending.insert(pending.end(), base.operands.begin(), base.operands.begin() + 2);
    } else if (!base.as<ir::Input>() && !base.as<ir::Call>() &&
               (map == nullptr || map->op != MapOp::cast)) {
      return false;
    }
  }
  return pending.empty();
}

bool holds_every_value(DType wide, DType narrow) {
  if (narrow == DType::boolean) {
    return true;
  }
  const bool same_kind =
      is_float(narrow) ? wide == DType::f32 || wide == DType::f64 : is_integer(wide);
  return same_kind && byte_size(wide) > byte_size(narrow);
}

// The number that fills this value, unless it may be another at the next call.
std::optional<double> fixed_number(const ir::Graph& graph, ValueId value) {
  const ir::Constant* constant = ir::constant_of(graph, value);
  if (constant == nullptr) {
    return std::nullopt;
  }
  if (const Size* size = std::get_if<Size>(&constant->value)) {
    return size->varies() ? std::nullopt : std::optional(static_cast<double>(size->value()));
  }
  return std::get<double>(constant->value);
}

// Whether op(x, number) is x. Among floats -0 + 0 is 0, so only one of the zeros is neutral.
bool is_neutral(MapOp op, DType dtype, double number) {
  const std::optional<double> neutral = ir::describe(op).traits.neutral;
  if (!neutral) {
    return false;
  }
  if (is_float(dtype)) {
    return number == *neutral && std::signbit(number) == std::signbit(*neutral);
  }
  return number == (dtype == DType::boolean ? std::abs(*neutral) : *neutral);
}

}  // namespace

Rewritten same_dtype(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const ir::Map* change = dtype_change(node);
  if (change == nullptr || change->dtype != graph.dtype(node.operands[0]) ||
      (change->op == MapOp::cast && !is_rounded(graph, node.operands[0]))) {
    return std::nullopt;
  }
  return node.operands[0];
}

// A cast back still rounds, unless `same_dtype` finds that there is nothing to round.
Rewritten widen_and_narrow(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Map* back = dtype_change(graph.producer(value));
  if (back == nullptr) {
    return std::nullopt;
  }
  const ir::Node& widening = graph.producer(graph.producer(value).operands[0]);
  const ir::Map* there = dtype_change(widening);
  if (there == nullptr || graph.dtype(widening.operands[0]) != back->dtype ||
      !holds_every_value(there->dtype, back->dtype)) {
    return std::nullopt;
  }
  return editor.map(back->op, back->dtype, {widening.operands[0]});
}

// Elements that are never stored keep fp32 precision. So must their extreme, even if it goes
// through memory to another kernel, or y - min(y) could be negative.
Rewritten narrow_extreme(Editor& editor, ValueId value) {
  const ir::Node& node = editor.graph().producer(value);
  const auto* reduce = node.as<ir::Reduce>();
  const DType dtype = editor.graph().dtype(value);
  if (reduce == nullptr || compute_type(dtype) == dtype ||
      (reduce->kind != ReduceKind::max && reduce->kind != ReduceKind::min)) {
    return std::nullopt;
  }
  const ir::Reduce how = *reduce;
  const ValueId wide = editor.map(MapOp::convert, DType::f32, {node.operands[0]});
  return editor.map(MapOp::convert, dtype, {editor.add(how, {wide})});
}

Rewritten neutral_operand(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || node.operands.size() != 2) {
    return std::nullopt;
  }
  const auto neutral = [&](int side) {
    const std::optional<double> number = fixed_number(graph, node.operands[side]);
    return number && is_neutral(map->op, map->dtype, *number);
  };
  if (neutral(1)) {
    return node.operands[0];
  }
  return ir::describe(map->op).traits.commutes && neutral(0) ? Rewritten(node.operands[1])
                                                             : std::nullopt;
}

// Integers wrap, so this is exact. A product with a u8 operand adds the sums of its weights'
// columns, and a program that made the u8 out of an i8 takes them off again.
Rewritten add_and_subtract(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const auto is = [](const ir::Node& node, MapOp op) {
    const auto* map = node.as<ir::Map>();
    return map != nullptr && map->op == op && is_integer(map->dtype);
  };
  const ir::Node& difference = graph.producer(value);
  if (!is(difference, MapOp::sub)) {
    return std::nullopt;
  }
  const ir::Node& sum = graph.producer(difference.operands[0]);
  if (!is(sum, MapOp::add) || sum.operands[1] != difference.operands[1]) {
    return std::nullopt;
  }
  return sum.operands[0];
}

// An index that is made of positions is never negative, so it need not count from the end.
Rewritten decided_comparison(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || (map->op != MapOp::lt && map->op != MapOp::le) ||
      is_float(graph.dtype(node.operands[0]))) {
    return std::nullopt;
  }
  const auto holds = [&](std::int64_t a, std::int64_t b) {
    return map->op == MapOp::lt ? a < b : a <= b;
  };
  const ir::ValueRange a = ir::value_range(graph, node.operands[0]);
  const ir::ValueRange b = ir::value_range(graph, node.operands[1]);
  const bool always = holds(a.high, b.low);
  if (always != holds(a.low, b.high)) {
    return std::nullopt;
  }
  return editor.constant(DType::boolean, Size(always), graph.shape(value));
}

Rewritten decided_select(Editor& editor, ValueId value) {
  const ir::Node& node = editor.graph().producer(value);
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || map->op != MapOp::select) {
    return std::nullopt;
  }
  const std::optional<double> condition = fixed_number(editor.graph(), node.operands[0]);
  if (!condition) {
    return std::nullopt;
  }
  return node.operands[*condition != 0 ? 1 : 2];
}

Rewritten map_of_expands(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  if (!node.as<ir::Map>()) {
    return std::nullopt;
  }
  std::vector<ValueId> sources;
  for (ValueId operand : node.operands) {
    if (!graph.producer(operand).as_view<ir::Expand>()) {
      return std::nullopt;
    }
    sources.push_back(graph.producer(operand).operands[0]);
  }

  Shape distinct(graph.shape(value).size(), 1);
  for (ValueId source : sources) {
    for (std::size_t axis = 0; axis < distinct.size(); ++axis) {
      if (graph.shape(source)[axis] != 1) {
        distinct[axis] = graph.shape(source)[axis];
      }
    }
  }
  if (distinct == graph.shape(value)) {
    return std::nullopt;
  }

  const ir::Map map = *node.as<ir::Map>();
  for (ValueId& source : sources) {
    source = editor.expand(source, distinct);
  }
  const ValueId computed = editor.add(map, std::move(sources));
  return editor.expand(computed, graph.shape(value));
}

}  // namespace rabbet::passes
