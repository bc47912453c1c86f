#include "ir/own_memory.h"

namespace rabbet::ir {

std::optional<Layout> own_layout(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (const auto* input = node.as<Input>()) {
    return Layout{graph.shape(value), input->tensor.strides, 0};
  }
  if (const auto* store = node.as<Store>()) {
    return Layout{graph.shape(value), store->strides, 0};
  }
  if (const auto* call = node.as<Call>()) {
    return Layout{graph.shape(value), call->results[value - node.results.front()].strides, 0};
  }
  return std::nullopt;
}

bool is_on_host(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (const auto* input = node.as<Input>()) {
    return input->tensor.on_host;
  }
  const auto* call = node.as<Call>();
  return call != nullptr && call->results[value - node.results.front()].on_host;
}

}  // namespace rabbet::ir
