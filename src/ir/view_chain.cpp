#include "ir/view_chain.h"

#include <vector>

#include "ir/layout.h"
#include "ir/own_memory.h"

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

const ViewFollower::Memory& ViewFollower::memory_under(ValueId value) {
  std::vector<ValueId> views;
  for (; !known_.contains(value) && graph_.producer(value).as<View>();
       value = graph_.producer(value).operands.front()) {
    views.push_back(value);
  }
  if (!known_.contains(value)) {
    known_[value] = {value,
                     own_layout(graph_, value).value_or(contiguous_layout(graph_.shape(value)))};
  }
  const Memory* memory = &known_[value];
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    std::optional<Layout> viewed = apply_view(memory->layout, *graph_.producer(*view).as<View>());
    memory = &(known_[*view] = viewed ? Memory{memory->holder, *std::move(viewed)}
                                      : Memory{*view, contiguous_layout(graph_.shape(*view))});
  }
  return *memory;
}

bool needs_copy(const Graph& graph, ValueId value) {
  return graph.producer(ViewFollower(graph).memory_under(value).holder).as<View>() != nullptr;
}

bool reads_memory(const Node& node) {
  const auto* call = node.as<Call>();
  return node.as_view<AsStrided>() || (call != nullptr && call->aliases);
}

}  // namespace rabbet::ir
