// Turns a product with a packed weight into one product for each piece of its result.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

// Applies where a product, perhaps after pointwise work and reshapes that keep the last axis, is
// read only through at most `limit` disjoint slices of that axis, and a piece feeds computation.
// The new products read slices of the weight, and `group_siblings` makes siblings of them.
ir::Graph split_packed_products(ir::Graph graph, int limit);

}  // namespace rabbet::passes
