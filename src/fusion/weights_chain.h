// Finds the groups that make up one kernel of attention's backward pass.
//
// One or two products give scores, which pointwise work turns into weights. Nothing reads those but
// one or two more products, as their left operands.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "fusion/group.h"

namespace rabbet::fusion {

struct WeightsChain {
  std::set<std::size_t> scoring, weighing;  // the groups before and after the weights
  Group group;                              // all of them as one
};

// The chain that ends in the group `reader`. `group_of` numbers the group of each task.
std::optional<WeightsChain> find_weights_chain(const TaskGraph& tasks,
                                               const std::vector<std::vector<int>>& readers,
                                               const std::vector<Group>& groups,
                                               const std::vector<std::size_t>& group_of,
                                               std::size_t reader);

}  // namespace rabbet::fusion
