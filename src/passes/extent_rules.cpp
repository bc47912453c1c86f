// Rules for extents of 0 and 1, so that no kernel has to know of them.
#include <algorithm>

#include "ir/products.h"
#include "ir/segments.h"
#include "ir/view_chain.h"
#include "passes/rules.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

bool is_empty(const ir::Graph& graph, ValueId value) {
  const Shape& shape = graph.shape(value);
  return std::any_of(shape.begin(), shape.end(), [](const Size& n) { return n == 0; });
}

ir::Scalar number(DType dtype, std::int64_t value) {
  return is_float(dtype) ? ir::Scalar(static_cast<double>(value)) : ir::Scalar(Size(value));
}

ValueId filled_like(Editor& editor, ValueId value, std::int64_t with) {
  const ir::Type& type = editor.graph().type(value);
  return editor.constant(type.dtype, number(type.dtype, with), type.shape);
}

bool has_k(const ir::Graph& graph, ValueId value, std::int64_t k) {
  const ir::Node& node = graph.producer(value);
  return node.as<ir::Contract>() && graph.shape(node.operands[0])[2] == k;
}

}  // namespace

Rewritten empty_value(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  if (!is_empty(graph, value) ||
      (graph.producer(value).as_view<ir::Expand>() && ir::constant_of(graph, value))) {
    return std::nullopt;
  }
  return filled_like(editor, value, 0);
}

Rewritten reduce_nothing(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || !is_empty(graph, node.operands[0])) {
    return std::nullopt;
  }
  // Only a sum and a product may have an empty axis.
  return filled_like(editor, value, reduce->kind == ReduceKind::product ? 1 : 0);
}

Rewritten reduce_one(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr) {
    return std::nullopt;
  }
  const ValueId operand = node.operands[0];
  std::vector<int> axes = reduce->axes;
  if (std::erase_if(axes, [&](int axis) { return graph.shape(operand)[axis] == 1; }) == 0) {
    return std::nullopt;
  }
  if (!axes.empty()) {
    return editor.add(ir::Reduce{reduce->kind, std::move(axes)}, {operand});
  }
  return gives_index(reduce->kind) ? filled_like(editor, value, 0) : operand;
}

Rewritten order_one(Editor& editor, ValueId value) {
  const ir::Node& node = editor.graph().producer(value);
  const Shape& shape = editor.graph().shape(value);
  if (const auto* scan = node.as<ir::Scan>(); scan != nullptr && shape[scan->axis] == 1) {
    return node.operands[0];
  }
  if (const auto* sort = node.as<ir::Argsort>(); sort != nullptr && shape[sort->axis] == 1) {
    return filled_like(editor, value, 0);
  }
  return std::nullopt;
}

Rewritten product_with_k_zero(Editor& editor, ValueId value) {
  if (!has_k(editor.graph(), value, 0)) {
    return std::nullopt;
  }
  return filled_like(editor, value, 0);
}

Rewritten product_with_k_one(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  if (!has_k(graph, value, 1) || graph.producer(value).as<ir::Contract>()->scaled ||
      ir::is_segmented(graph.producer(value))) {
    return std::nullopt;
  }
  const ir::Type result = graph.type(value);
  std::vector<ValueId> factors = graph.producer(value).operands;
  const DType accumulator = ir::accumulator_type(graph.dtype(factors[0]));
  for (ValueId& factor : factors) {
    factor = editor.expand(editor.map(MapOp::convert, accumulator, {factor}), result.shape);
  }
  return editor.map(MapOp::convert, result.dtype, {editor.map(MapOp::mul, accumulator, factors)});
}

Rewritten concat_without_empty_pieces(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  if (!node.as<ir::Concat>()) {
    return std::nullopt;
  }
  std::vector<ValueId> pieces = node.operands;
  std::erase_if(pieces, [&](ValueId piece) { return is_empty(graph, piece); });
  if (pieces.size() == 1) {
    return pieces.front();
  }
  if (pieces.size() == node.operands.size()) {
    return std::nullopt;
  }
  return editor.add(node.operation, std::move(pieces));
}

Rewritten scatter_nothing(Editor& editor, ValueId value) {
  const ir::Node& node = editor.graph().producer(value);
  if (!node.as<ir::Scatter>() || !is_empty(editor.graph(), node.operands[1])) {
    return std::nullopt;
  }
  return node.operands[0];
}

// Every index into an empty axis is out of range, so all that is left of the gather is its error.
Rewritten gather_from_nothing(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  if (!node.as<ir::Gather>() || !is_empty(graph, node.operands[0])) {
    return std::nullopt;
  }
  const ValueId index = node.operands[1];
  const ValueId extent = filled_like(editor, index, 0);
  const ValueId error = editor.map(MapOp::checked_index, DType::i64, {index, extent});
  return editor.map(MapOp::convert, graph.dtype(value), {error});
}

}  // namespace rabbet::passes
