// Keeps cross-entropy's pick of the target's logit from forcing the logits into memory.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

// Finds gathers of one element for each row from pointwise work on a product whose rows are also
// reduced. The gather moves down through the work that reads those reductions, and below them it
// becomes sum(select(iota == index, x, 0)): one more reduction over the same rows.
ir::Graph pick_by_reduction(ir::Graph graph);

}  // namespace rabbet::passes
