// Recognises in a graph the masks of attention that have been summarised by blocks.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

// Queries and keys in a block. Smaller blocks would rule out the tiles that are fastest.
inline constexpr std::int64_t mask_block = 128;

// The widest keys and values of which a kernel can keep the scores out of memory.
inline constexpr std::int64_t largest_head = 256;

inline bool is_head_size(const Size& size) {
  return !size.varies() && size <= largest_head;
}

// Whether the value is a view of a gather that gives each element its block's entry of a table.
bool is_spread_over_blocks(const Graph& graph, ValueId value);

// For each value, whether it is part of a mask over queries and keys that a summary stands in for,
// everywhere but in the blocks that it hides in part.
std::vector<bool> summarized_masks(const Graph& graph);

}  // namespace rabbet::ir
