#include "ir/replace_products.h"

namespace rabbet::ir {

Graph replace_products(const Graph& graph, const ProductWriter& write) {
  Graph rewritten;
  std::vector<ValueId> copies;
  for (Node node : graph.nodes()) {
    for (ValueId& operand : node.operands) {
      operand = copies[operand];
    }
    Builder build(rewritten, node.origin);
    const std::vector<ValueId> results =
        node.as<Contract>() != nullptr ? write(build, node)
                                       : std::vector{build.node(node.operation, node.operands)};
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

}  // namespace rabbet::ir
