// What a target looks for in the link of a chain that has an online softmax.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace rabbet::ir {

// The selection that the link yields, if it drops some weights by making them 0.
const Instruction* find_dropping(const Program& link);

// The instruction of the running maximum, if the link's weights are exp(x - maximum) for the x that
// it takes the maximum of, and it sums only those and reads no partners.
std::optional<int> find_running_maximum(const Program& link);

// The access of a boolean that the program loads for whole blocks of the mask. Where a summary
// says that a block is wholly shown, this switches the mask's own work off.
std::optional<int> find_block_switch(const Kernel& kernel, const Program& program,
                                     const BlockMask& mask);

}  // namespace rabbet::ir
