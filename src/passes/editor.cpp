#include "passes/editor.h"

#include <numeric>
#include <utility>

#include "ir/view_chain.h"
#include "passes/node_key.h"
#include "passes/node_order.h"
#include "passes/rules.h"
#include "support/interrupt.h"

namespace rabbet::passes {

using ir::NodeId;
using ir::ValueId;

Editor::Editor(ir::Graph& graph)
    : graph_(graph), old_node_count_(graph.node_count()), replacements_(graph.value_count()) {
  std::iota(replacements_.begin(), replacements_.end(), 0);
}

ValueId Editor::simplest(ValueId value, std::string_view without_rule) {
  if (ir::has_own_memory(graph_.producer(value))) {
    return value;
  }
  check_interrupt();
  for (const Rule& rule : rules()) {
    if (rule.name == without_rule) {
      continue;
    }
    ++rules_in_progress_;
    const Rewritten simpler = rule.apply(*this, value);
    --rules_in_progress_;
    if (simpler) {
      return *simpler;
    }
  }
  return seen_.try_emplace(node_key(graph_.producer(value)), value).first->second;
}

ValueId Editor::add(ir::Operation operation, std::vector<ValueId> operands) {
  for (ValueId& operand : operands) {
    operand = current(operand);
  }
  return simplest(graph_.add_value(std::move(operation), std::move(operands), origin_));
}

ValueId Editor::map(MapOp op, DType dtype, std::vector<ValueId> operands) {
  return add(ir::Map{op, dtype}, std::move(operands));
}

ValueId Editor::constant(DType dtype, ir::Scalar value, Shape shape) {
  const ValueId scalar = add(ir::Constant{dtype, std::move(value)}, {});
  const ValueId ranked = reshape(scalar, Shape(shape.size(), 1));
  return expand(ranked, std::move(shape));
}

ValueId Editor::reshape(ValueId x, Shape shape) {
  return shape == graph_.shape(x) ? x : add(ir::View{ir::Reshape{std::move(shape)}}, {x});
}

ValueId Editor::permute(ValueId x, std::vector<int> axes) {
  return add(ir::View{ir::Permute{std::move(axes)}}, {x});
}

ValueId Editor::expand(ValueId x, Shape shape) {
  return shape == graph_.shape(x) ? x : add(ir::View{ir::Expand{std::move(shape)}}, {x});
}

ValueId Editor::slice(ValueId x, int axis, Size start, Size extent) {
  return add(ir::View{ir::Slice{axis, std::move(start), std::move(extent), 1}}, {x});
}

std::vector<ValueId> Editor::add_verbatim(ir::Operation operation, std::vector<ValueId> operands) {
  return graph_.node(graph_.add(std::move(operation), std::move(operands), origin_)).results;
}

void Editor::replace(ValueId old, ValueId replacement) {
  replacements_[old] = current(replacement);
}

void Editor::compute_before(ValueId old, ValueId value) {
  computed_before_.emplace(graph_.producer_id(old), graph_.producer_id(value));
}

ValueId Editor::current(ValueId value) const {
  while (value < std::ssize(replacements_) && replacements_[value] != value) {
    value = replacements_[value];
  }
  return value;
}

void Editor::apply_replacements() {
  for (NodeId id = 0; id < graph_.node_count(); ++id) {
    const std::vector<ValueId>& operands = graph_.node(id).operands;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      graph_.set_operand(id, i, current(operands[i]));
    }
  }
  for (ValueId& output : graph_.outputs) {
    output = current(output);
  }
  for (ir::Update& update : graph_.updates) {
    update.value = current(update.value);
  }
}

void Editor::finish() {
  apply_replacements();
  std::vector<NodeId> wanted;
  wanted.reserve(old_node_count_);
  for (NodeId id = 0; id < old_node_count_; ++id) {
    for (auto [placed, end] = computed_before_.equal_range(id); placed != end; ++placed) {
      wanted.push_back(placed->second);
    }
    wanted.push_back(id);
    for (ValueId result : graph_.node(id).results) {
      if (current(result) != result) {
        wanted.push_back(graph_.producer_id(current(result)));
      }
    }
  }
  graph_.keep(order_live_nodes(graph_, wanted));
}

}  // namespace rabbet::passes
