// Copies a graph with other nodes in the place of its products.
#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace rabbet::ir {

// Returns the results of a product whose operands are in the builder's graph.
using ProductWriter = std::function<std::vector<ValueId>(Builder&, const Node& product)>;

// For a graph without calls, such as a region.
Graph replace_products(const Graph& graph, const ProductWriter& write);

}  // namespace rabbet::ir
