#include "passes/view_chain.h"

#include <algorithm>

#include "ir/inference.h"
#include "ir/layout.h"

namespace rabbet::passes {

using ir::ValueId;

bool has_own_memory(const ir::Node& node) {
  return node.as<ir::Input>() || node.as<ir::Store>() || node.as<ir::Call>();
}

ValueId base_of(const ir::Graph& graph, ValueId value) {
  while (graph.producer(value).as<ir::View>()) {
    value = graph.producer(value).operands.front();
  }
  return value;
}

const ir::Constant* constant_of(const ir::Graph& graph, ValueId value) {
  return graph.producer(base_of(graph, value)).as<ir::Constant>();
}

std::optional<ValueId> last_copy(const ir::Graph& graph, ValueId value) {
  std::vector<ValueId> views;
  for (; graph.producer(value).as<ir::View>(); value = graph.producer(value).operands.front()) {
    views.push_back(value);
  }
  if (views.empty()) {
    return std::nullopt;
  }
  std::reverse(views.begin(), views.end());

  std::optional<ValueId> copy;
  ir::Layout layout =
      ir::own_layout(graph, value).value_or(ir::contiguous_layout(graph.shape(value)));
  for (ValueId view : views) {
    if (auto viewed = ir::apply_view(layout, *graph.producer(view).as<ir::View>())) {
      layout = std::move(*viewed);
    } else {
      layout = ir::contiguous_layout(graph.shape(view));
      copy = view;
    }
  }
  return copy;
}

bool reads_memory(const ir::Node& node) {
  const auto* call = node.as<ir::Call>();
  return node.as_view<ir::AsStrided>() || (call != nullptr && call->aliases);
}

}  // namespace rabbet::passes
