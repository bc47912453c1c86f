// Finds the blocks of a link that add nothing to the next product, as a table of booleans tells.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace rabbet::fusion {

struct HiddenBlocks {
  int selection;  // the instruction select(shown, x, -inf), whose work the mask takes over
  ir::BlockMask mask;
};

// The blocks in which the instruction `scores` is minus infinity.
std::optional<HiddenBlocks> find_hidden_scores(const ir::Program& link, int scores);

// Gives a chain of one link a block mask, if there are blocks in which the link yields only zeros:
// exponentials of minus infinity, and multiples of those. A NaN in such a block is lost.
void pass_over_hidden_blocks(ir::Kernel& kernel);

}  // namespace rabbet::fusion
