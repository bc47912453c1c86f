// Decides which pointwise values become tasks: those that are too costly to compute for each
// reader.
#pragma once

#include <set>

#include "fusion/tasks.h"

namespace rabbet::fusion {

// The `moved` values are left to their readers. That changes no other value's fate.
void select_pointwise_tasks(TaskGraph& tasks, const std::set<ir::ValueId>& moved);

// Makes a task of each product with a vector added to it, which is what libraries can fuse.
// Returns those values.
std::vector<ir::ValueId> select_bias_tasks(TaskGraph& tasks);

}  // namespace rabbet::fusion
