// Computes scores a second time, transposed, for the products that sum over their rows.
//
// A kernel can hand scores to a product only as its left operand. In attention's backward pass the
// gradients of the keys and of the values need them transposed, and get them from
//
//   permute(k @ q.T)  in the place of  q @ k.T
//
// with a copy of the pointwise work in between. Two such products share one copy if their results
// fit in a kernel's registers together. No scores are then stored, and no sum needs atomics.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

ir::Graph transpose_scores(ir::Graph graph);

}  // namespace rabbet::passes
