// Gives the mask of a softmax between two products a summary by blocks, so that a kernel can pass
// over the blocks that it hides, and need not evaluate it in those that it leaves as they are.
//
// The graph keeps its meaning. With `some` and `all` the summary's two booleans for a block,
//
//   select(shown, x, -inf)  becomes  select(some, select(all | shown, x, -inf), -inf)
//   x + mask                becomes  select(some, x + select(all, -0, mask), -inf)
//
// Only an x that is NaN or +inf, in a block that an added mask hides wholly, gives another result.
//
// A mask may also lower a score, by giving or adding a finite number of -65504 or less. Such a
// score counts as hidden if the mask leaves some key alone for all the block's queries, since its
// weight is then 0. Otherwise a row may have only lowered scores, which share its weight.
//
// `some` may be true, and `all` false, where an exact summary's are not (see block_bounds.h).
// Attentions with one mask share its summary.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

// Weights of more than 16 bits count only if `wide` is set, and those of a backward pass
// (recomputed_weights.h) only if `recomputed` is.
ir::Graph summarize_masks(ir::Graph graph, bool wide, bool recomputed = false);

}  // namespace rabbet::passes
