// Drops and reorders the nodes of a graph in place.
#include <utility>

#include "ir/graph.h"
#include "support/fail.h"

namespace rabbet::ir {

void Graph::keep(const std::vector<NodeId>& order) {
  constexpr ValueId dropped = -1;
  std::vector<ValueId> numbers(types_.size(), dropped);
  const auto renumber = [&](ValueId& value) {
    value = numbers[value];
    expect(value != dropped, "every value in use is kept, and comes before its readers");
  };

  std::vector<Node> nodes;
  std::vector<Type> types;
  nodes.reserve(order.size());
  types.reserve(types_.size());
  producers_.clear();
  for (NodeId id : order) {
    Node& node = nodes.emplace_back(std::move(nodes_[id]));
    for (ValueId& operand : node.operands) {
      renumber(operand);
    }
    for (ValueId& result : node.results) {
      numbers[result] = static_cast<ValueId>(types.size());
      types.push_back(std::move(types_[result]));
      producers_.push_back(static_cast<NodeId>(nodes.size()) - 1);
      renumber(result);
    }
  }
  nodes_ = std::move(nodes);
  types_ = std::move(types);

  for (ValueId& input : inputs_) {
    renumber(input);
  }
  for (ValueId& output : outputs) {
    renumber(output);
  }
  for (Update& update : updates) {
    renumber(update.input);
    renumber(update.value);
  }
}

}  // namespace rabbet::ir
