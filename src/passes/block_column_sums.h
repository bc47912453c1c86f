// Cuts a sum over a matrix's rows, such as the gradient of a bias or a gain, into a partial sum for
// each block of rows and a sum of those. The kernel that holds the elements can then give the
// partial sums, and the small sums of many layers can share a launch.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

// A sum is cut if its result is not broadcast again, and a reduction along the rows goes over the
// same elements. With `in_epilogues` it is also cut if its elements follow from a product's.
ir::Graph block_column_sums(ir::Graph graph, bool in_epilogues);

}  // namespace rabbet::passes
