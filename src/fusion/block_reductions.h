// Rewrites each wide reduction as one over blocks, followed by one over the blocks' results, so
// that a kernel that holds only a tile of a row can do its part.
//
// Two reductions that wait for an earlier one over the same row are made independent of it. For
// any c that is the same along the row, with a block's own maximum m and mean u and count n:
//
//   sum(exp(x - c)) = the sum over blocks of  sum(exp(x - m)) * exp(m - c)
//   sum((x - c)^2)  = the sum over blocks of  sum((x - u)^2) + n * (u - c)^2
//
// That covers softmax, log-sum-exp and variance, however the user wrote them.
//
// A long scan becomes a reduction of each block, a scan of those results, and a scan within each
// block, whose first element takes in the total of the blocks before it.
#pragma once

#include "ir/graph.h"
#include "support/refusable.h"

namespace rabbet::fusion {

// Refuses a graph with no reduction or scan wider than a block.
Refusable<ir::Graph> block_reductions(const ir::Graph& graph, std::int64_t block);

}  // namespace rabbet::fusion
