// Merges products that share an operand into one product with several results.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace rabbet::passes {

// A group has at most `limit` siblings, none of which depends on another. Operands are the same if
// they read the same elements of one value, whatever views lead there. Products that share their
// right operand are transposed, so that it stands on the left. For a target that `sums_products` in
// one kernel, the terms of such a sum stay alone.
ir::Graph group_siblings(ir::Graph graph, int limit, bool sums_products = false);

// The number of siblings in each product that has several, in order.
std::vector<int> sibling_groups(const ir::Graph& graph);

}  // namespace rabbet::passes
