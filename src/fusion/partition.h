// Cuts a graph into groups and calls, in the order in which they run. It is used twice: on the
// whole graph, where each group becomes a region, and on a region, where each becomes a kernel.
#pragma once

#include <variant>
#include <vector>

#include "fusion/assign_buffers.h"
#include "fusion/group.h"
#include "fusion/split.h"

namespace rabbet::fusion {

struct Partition {
  TaskGraph tasks;
  std::vector<std::vector<int>> readers;        // of each task
  std::vector<std::variant<Group, int>> steps;  // a group, or the task of a call
  std::vector<Refusal> refusals;
};

Partition partition(const ir::Graph& graph, const PlacementRules& placements, const SplitRule& rule,
                    const LibraryAccepts& accepts = {});

// Why the group is there if all it does is copy, else empty.
std::string copy_reason(const TaskGraph& tasks, const Group& group);

// The nodes that a group evaluates, in the graph's order.
std::vector<ir::NodeId> nodes_of(const TaskGraph& tasks, const Group& group);

}  // namespace rabbet::fusion
