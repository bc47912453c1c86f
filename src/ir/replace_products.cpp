#include "ir/replace_products.h"

namespace rabbet::ir {

Graph replace_nodes(const Graph& graph, const std::function<bool(const Node&)>& is_replaced,
                    const NodeWriter& write) {
  Graph rewritten;
  std::vector<ValueId> copies;
  for (Node node : graph.nodes()) {
    const bool replaces = is_replaced(node);
    for (ValueId& operand : node.operands) {
      operand = copies[operand];
    }
    Builder build(rewritten, node.origin);
    const std::vector<ValueId> results =
        replaces ? write(build, node) : std::vector{build.node(node.operation, node.operands)};
    copies.insert(copies.end(), results.begin(), results.end());
  }
  for (const ValueId output : graph.outputs) {
    rewritten.outputs.push_back(copies[output]);
  }
  for (const auto& [input, value] : graph.updates) {
    rewritten.updates.push_back({copies[input], copies[value]});
  }
  return rewritten;
}

Graph replace_products(const Graph& graph, const NodeWriter& write) {
  const auto is_product = [](const Node& node) { return node.as<Contract>() != nullptr; };
  return replace_nodes(graph, is_product, write);
}

}  // namespace rabbet::ir
