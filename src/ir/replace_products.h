// Copies a graph with other nodes in the place of some, such as its products.
#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace rabbet::ir {

// Returns the results of a node whose operands are in the builder's graph.
using NodeWriter = std::function<std::vector<ValueId>(Builder&, const Node&)>;

// These are for a graph without calls, such as a region.
Graph replace_nodes(const Graph& graph, const std::function<bool(const Node&)>& is_replaced,
                    const NodeWriter& write);
Graph replace_products(const Graph& graph, const NodeWriter& write);

}  // namespace rabbet::ir
