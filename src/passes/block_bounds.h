// Bounds a mask within each block of queries and keys, without evaluating it at every score.
//
// It is interval arithmetic on whole blocks. Positions have known bounds, and a vector of data,
// such as a padding mask or each token's document, is reduced by blocks.
#pragma once

#include <optional>
#include <vector>

#include "passes/editor.h"

namespace rabbet::passes {

// Of a boolean, `low` is true only where the whole block is, and `high` wherever any of it is.
struct BlockBounds {
  ir::ValueId low, high;
};

// The results have the mask's shape, with a block for each element of the `axes`. There are
// none if the mask has a stored matrix in it, or an operation on one that has no rule.
std::optional<BlockBounds> bound_by_blocks(Editor& editor, ir::ValueId mask, std::vector<int> axes);

}  // namespace rabbet::passes
