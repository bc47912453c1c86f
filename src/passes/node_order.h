// Which nodes a graph needs, and in what order they may stand.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace rabbet::passes {

inline constexpr ir::NodeId no_node = -1;

// For each input the input before it, and for each ordered call the ordered call before it.
// Other nodes have `no_node`.
std::vector<ir::NodeId> fixed_predecessors(const ir::Graph& graph);

// Inputs, ordered calls, and whatever they, the outputs and the updates read. Operands need not
// come first.
std::vector<bool> live_nodes(const ir::Graph& graph);

// The live nodes in the order `wanted`, except that each is preceded by what it needs.
std::vector<ir::NodeId> order_live_nodes(const ir::Graph& graph,
                                         const std::vector<ir::NodeId>& wanted);

}  // namespace rabbet::passes
