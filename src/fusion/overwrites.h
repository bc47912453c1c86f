// Keeps a region right whose outputs are written over inputs that it still reads.
#pragma once

#include "fusion/split.h"

namespace rabbet::fusion {

// Which of the loads of a product's epilogue may lie where it stores.
enum class InPlace { none, added_matrix, any };

// The planner has seen that one kernel can do that, but the region may be split in another way. An
// output that would then spoil a later read goes to a temporary, and is copied at the end.
void protect_overwritten_inputs(const Region& region, InPlace in_place, Split& split);

}  // namespace rabbet::fusion
