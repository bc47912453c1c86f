#include "random/shrink.h"

#include <algorithm>
#include <string>
#include <vector>

#include "passes/editor.h"

namespace rabbet::random {
namespace {

using ir::ValueId;

// Drops what is dead, inputs included.
ir::Graph pruned(ir::Graph graph) {
  passes::Editor(graph).finish();
  const std::vector<std::vector<ir::NodeId>> users = users_of_values(graph);
  const auto is_needed = [&](ValueId value) {
    return !users[value].empty() || std::ranges::count(graph.outputs, value) > 0 ||
           std::ranges::any_of(graph.updates, [&](const ir::Update& update) {
             return update.input == value || update.value == value;
           });
  };
  ir::Graph result;
  std::vector<ValueId> values(graph.value_count());
  for (ir::Node node : graph.nodes()) {
    if (!node.as<ir::Input>() || is_needed(node.results.front())) {
      for (ValueId& operand : node.operands) {
        operand = values[operand];
      }
      const ir::NodeId id = result.add(std::move(node.operation), std::move(node.operands));
      std::ranges::copy(result.node(id).results, values.begin() + node.results.front());
    }
  }
  for (ValueId output : graph.outputs) {
    result.outputs.push_back(values[output]);
  }
  for (const ir::Update& update : graph.updates) {
    result.updates.push_back({values[update.input], values[update.value]});
  }
  return result;
}

ir::Graph starting_at(ir::Graph graph, ValueId value) {
  const ir::Type type = graph.type(value);
  const std::string name = "cut" + std::to_string(graph.node_count());
  passes::Editor editor(graph);
  editor.replace(value, editor.add(ir::Input{name, {type, contiguous_strides(type.shape)}}, {}));
  editor.finish();
  return graph;
}

// Every graph that is one cut away, the smallest first.
std::vector<ir::Graph> cuts_of(const ir::Graph& graph) {
  std::vector<ir::Graph> cuts;
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    std::vector<ValueId>& outputs = cuts.emplace_back(graph).outputs;
    outputs.erase(outputs.begin() + static_cast<int>(i));
  }
  for (std::size_t i = 0; i < graph.updates.size(); ++i) {
    std::vector<ir::Update>& updates = cuts.emplace_back(graph).updates;
    updates.erase(updates.begin() + static_cast<int>(i));
  }
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    const ir::Node& node = graph.producer(value);
    if (node.operands.empty() || node.as<ir::View>()) {
      continue;
    }
    ir::Graph& ending = cuts.emplace_back(graph);
    ending.outputs = {value};
    ending.updates.clear();
    // An integer may be an index, which new data would put out of range.
    if (is_float(graph.dtype(value))) {
      cuts.push_back(starting_at(graph, value));
    }
  }
  std::ranges::transform(cuts, cuts.begin(), pruned);
  std::ranges::stable_sort(cuts, {}, &ir::Graph::node_count);
  return cuts;
}

// No cut adds to this, and one that leaves it as it is would go on for ever.
std::size_t weight(const ir::Graph& graph) {
  return 2 * graph.nodes().size() - graph.inputs().size() + graph.outputs.size() +
         graph.updates.size();
}

}  // namespace

ir::Graph shrink(ir::Graph graph, const std::function<bool(const ir::Graph&)>& fails) {
  for (;;) {
    const std::vector<ir::Graph> cuts = cuts_of(graph);
    const auto smaller = std::ranges::find_if(
        cuts, [&](const ir::Graph& cut) { return weight(cut) < weight(graph) && fails(cut); });
    if (smaller == cuts.end()) {
      return graph;
    }
    graph = *smaller;
  }
}

}  // namespace rabbet::random
