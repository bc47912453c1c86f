// Recognises in a graph the masks of attention that have been summarised by blocks.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

// Queries and keys in a block. Smaller blocks would rule out the tiles that are fastest.
inline constexpr std::int64_t mask_block = 128;

// Whether the value is a view of a gather that gives each element its block's entry of a table.
bool is_spread_over_blocks(const Graph& graph, ValueId value);

// For each value, whether it is part of a mask over queries and keys that a summary stands in for,
// everywhere but in the blocks that it hides in part.
std::vector<bool> summarized_masks(const Graph& graph);

}  // namespace rabbet::ir
