#include "ir/view_chain.h"

#include <algorithm>
#include <vector>

#include "ir/inference.h"
#include "ir/layout.h"

namespace rabbet::ir {

bool has_own_memory(const Node& node) {
  return node.as<Input>() || node.as<Store>() || node.as<Call>();
}

ValueId base_of(const Graph& graph, ValueId value) {
  while (graph.producer(value).as<View>()) {
    value = graph.producer(value).operands.front();
  }
  return value;
}

const Constant* constant_of(const Graph& graph, ValueId value) {
  return graph.producer(base_of(graph, value)).as<Constant>();
}

std::optional<ValueId> last_copy(const Graph& graph, ValueId value) {
  std::vector<ValueId> views;
  for (; graph.producer(value).as<View>(); value = graph.producer(value).operands.front()) {
    views.push_back(value);
  }
  if (views.empty()) {
    return std::nullopt;
  }
  std::reverse(views.begin(), views.end());

  std::optional<ValueId> copy;
  Layout layout = own_layout(graph, value).value_or(contiguous_layout(graph.shape(value)));
  for (ValueId view : views) {
    if (auto viewed = apply_view(layout, *graph.producer(view).as<View>())) {
      layout = std::move(*viewed);
    } else {
      layout = contiguous_layout(graph.shape(view));
      copy = view;
    }
  }
  return copy;
}

bool reads_memory(const Node& node) {
  const auto* call = node.as<Call>();
  return node.as_view<AsStrided>() || (call != nullptr && call->aliases);
}

}  // namespace rabbet::ir
