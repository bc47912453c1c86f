// Finds the results of norms that had better be computed by the loops that read them.
//
// Groups grow greedily, so a norm's group also normalises, and stores that for the next loop. If it
// stores only its operand and its statistics, it often needs one pass fewer, or fewer bytes.
//
// Likewise for a pointwise value that only one product's epilogue reads, as in a gate's gradient.
#pragma once

#include <set>

#include "fusion/partition.h"

namespace rabbet::fusion {

// The values of pointwise tasks that should not be tasks.
std::set<ir::ValueId> find_movable_values(const Partition& cut);

}  // namespace rabbet::fusion
