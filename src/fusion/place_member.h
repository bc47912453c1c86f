// Works out which of its elements a task would handle at each point of a kernel's space.
//
// Any answer here maps points to elements one to one, but is only a proposal: lowering decides
// whether the task then reads the other members where they are computed.
#pragma once

#include <map>
#include <optional>

#include "fusion/group.h"
#include "support/refusable.h"

namespace rabbet::fusion {

// A part that holds just this task, in the order of its memory.
GroupPart seed_part(const TaskGraph& tasks, int task);

// The values that a part goes over one element for each point, with their coordinates. They are
// its members and what those read through maps and rearrangements alone.
using KnownValues = std::map<ir::ValueId, ir::Coordinates>;
KnownValues known_values(const TaskGraph& tasks, const GroupPart& part);

// Adds the task to the part, or says why it does not fit.
std::optional<Refused> place_member(const TaskGraph& tasks, GroupPart& part, int task);

}  // namespace rabbet::fusion
