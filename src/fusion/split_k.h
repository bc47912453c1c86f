// Split-K: rewrites a product as a batch of products over equal pieces of K, and a sum of their
// fp32 results. A product with a long K and few tiles, such as a weight's gradient, then fills the
// device. The pieces are added in a fixed order, by the loop kernel that runs the epilogue.
#pragma once

#include "ir/graph.h"
#include "support/refusable.h"

namespace rabbet::fusion {

// Refuses a graph unless it has one product, with no batch, whose K has that many equal pieces.
Refusable<ir::Graph> split_k(const ir::Graph& graph, std::int64_t pieces);

}  // namespace rabbet::fusion
