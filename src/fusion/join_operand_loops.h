// Moves a loop that sums a product's stored operand over K into that product's group. So the
// product that gives a weight's gradient gives the bias's too, and the operand is read once.
#pragma once

#include <vector>

#include "fusion/group.h"
#include "ir/dependencies.h"

namespace rabbet::fusion {

void join_operand_loops(const TaskGraph& tasks, const std::vector<std::vector<int>>& readers,
                        ir::Dependencies& dependencies, std::vector<Group>& groups);

}  // namespace rabbet::fusion
