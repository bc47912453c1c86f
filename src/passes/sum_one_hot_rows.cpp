#include "passes/sum_one_hot_rows.h"

#include <optional>
#include <vector>

#include "ir/applies.h"
#include "ir/view_chain.h"
#include "passes/editor.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

constexpr int deepest_search = 8;

// A row's sum has one of each of `single`, and one of each of `repeated` for every element. Each
// of those is the same along the row.
struct Terms {
  std::vector<ValueId> single, repeated;
};

class TermFinder {
 public:
  explicit TermFinder(const ir::Graph& graph) : graph_(graph) {}

  bool collect(ValueId rows, Terms& terms, int depth = 0) const {
    const std::vector<ValueId>& operands = graph_.producer(rows).operands;
    if (is_fixed(rows)) {
      terms.repeated.push_back(rows);
      return true;
    }
    if (applies(graph_, rows, MapOp::select)) {
      terms.single.push_back(operands[1]);
      return is_one_hot(operands[0]) && is_fixed(operands[1]) && is_zero(operands[2]);
    }
    const auto inside = [&](ValueId operand) { return collect(operand, terms, depth + 1); };
    if (depth == deepest_search) {
      return false;
    }
    if (applies(graph_, rows, MapOp::add)) {
      return inside(operands[0]) && inside(operands[1]);
    }
    return keeps_precision(rows) && inside(operands[0]);
  }

 private:
  bool keeps_precision(ValueId value) const {
    if (!applies(graph_, value, MapOp::convert) && !applies(graph_, value, MapOp::cast)) {
      return false;
    }
    const DType from = graph_.dtype(graph_.producer(value).operands[0]);
    const DType to = graph_.dtype(value);
    return is_float(from) && compute_type(from) == compute_type(to) &&
           (to == compute_type(to) ||
            (applies(graph_, value, MapOp::convert) && byte_size(to) == 2));
  }

  // The operand of an expand, or else the value.
  ValueId unexpanded(ValueId value) const {
    const ir::Node& node = graph_.producer(value);
    return node.as_view<ir::Expand>() != nullptr ? node.operands[0] : value;
  }

  bool is_fixed(ValueId rows) const { return graph_.shape(unexpanded(rows)).back() == 1; }

  bool is_zero(ValueId value) const {
    const ir::Constant* constant = ir::constant_of(graph_, value);
    return constant != nullptr && constant->value == ir::Scalar(0.0);
  }

  bool numbers_columns(ValueId value) const {
    const ValueId vector = unexpanded(value);
    const ir::Node& node = graph_.producer(vector);
    const ValueId source = node.as_view<ir::Reshape>() != nullptr ? node.operands[0] : vector;
    return graph_.producer(source).as<ir::Iota>() != nullptr &&
           graph_.shape(source).back() == graph_.shape(vector).back() && !is_fixed(value);
  }

  // Only a checked index is sure to name a column.
  bool names_a_column(ValueId index) const {
    const ValueId checked = ir::base_of(graph_, index);
    if (!is_fixed(index) || !applies(graph_, checked, MapOp::checked_index)) {
      return false;
    }
    const ir::Constant* limit = ir::constant_of(graph_, graph_.producer(checked).operands[1]);
    return limit != nullptr && std::get<Size>(limit->value) == graph_.shape(index).back();
  }

  bool is_one_hot(ValueId condition) const {
    const std::vector<ValueId>& sides = graph_.producer(condition).operands;
    return applies(graph_, condition, MapOp::eq) &&
           ((numbers_columns(sides[0]) && names_a_column(sides[1])) ||
            (numbers_columns(sides[1]) && names_a_column(sides[0])));
  }

  const ir::Graph& graph_;
};

ValueId closed_sum(Editor& editor, const Terms& terms, ValueId reduced) {
  const ir::Type sum = editor.graph().type(reduced);
  const DType wide = compute_type(sum.dtype);
  const int axis = static_cast<int>(sum.shape.size()) - 1;
  const auto first_of = [&](ValueId rows) {
    return editor.map(MapOp::convert, wide, {editor.slice(rows, axis, 0, 1)});
  };
  ValueId total = editor.constant(wide, 0.0, sum.shape);
  for (const ValueId term : terms.single) {
    total = editor.map(MapOp::add, wide, {total, first_of(term)});
  }
  for (const ValueId term : terms.repeated) {
    const ValueId count = editor.constant(DType::i64, editor.graph().shape(term).back(), sum.shape);
    const ValueId all =
        editor.map(MapOp::mul, wide, {first_of(term), editor.map(MapOp::convert, wide, {count})});
    total = editor.map(MapOp::add, wide, {total, all});
  }
  return editor.map(MapOp::convert, sum.dtype, {total});
}

}  // namespace

ir::Graph sum_one_hot_rows(ir::Graph graph) {
  const TermFinder finder(graph);
  Editor editor(graph);
  const int count = graph.value_count();
  for (ValueId value = 0; value < count; ++value) {
    const ir::Node& node = graph.producer(value);
    const auto* reduce = node.as<ir::Reduce>();
    Terms terms;
    if (reduce != nullptr && reduce->kind == ReduceKind::sum && reduce->block == 0 &&
        reduce->axes == std::vector{static_cast<int>(graph.shape(value).size()) - 1} &&
        is_float(graph.dtype(value)) && finder.collect(node.operands[0], terms) &&
        !terms.single.empty()) {
      editor.take_origin_of(value);
      editor.replace(value, closed_sum(editor, terms, value));
    }
  }
  if (graph.value_count() > count) {
    editor.finish();
  }
  return graph;
}

}  // namespace rabbet::passes
