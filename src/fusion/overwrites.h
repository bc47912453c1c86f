// Keeps a region right whose outputs are written over inputs that it still reads.
#pragma once

#include "fusion/split.h"

namespace rabbet::fusion {

// The planner has seen that one kernel can do that, but the region may be split in another way. An
// output that would then spoil a later read goes to a temporary, and is copied at the end.
// `adds_in_place` is the split rule's.
void protect_overwritten_inputs(const Region& region, bool adds_in_place, Split& split);

}  // namespace rabbet::fusion
