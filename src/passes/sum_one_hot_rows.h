// Sums in closed form the rows that are constant but for one element, as the gradient of a negative
// log-likelihood is, with or without smoothing:
//
//   sum(select(iota == target, a, 0) + b)  becomes  a + count * b
//
// The gradient of a cross-entropy's logits is then pointwise.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

ir::Graph sum_one_hot_rows(ir::Graph graph);

}  // namespace rabbet::passes
