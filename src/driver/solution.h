// A scheduled graph with a decision for each of its regions: what a plan and a report are made of.
#pragma once

#include <memory>
#include <vector>

#include "fusion/region.h"
#include "ir/graph.h"
#include "tune/decision.h"

namespace rabbet::driver {

struct Solution {
  const ir::Graph& graph;
  const fusion::Schedule& schedule;
  std::vector<std::shared_ptr<const tune::Decision>> decisions;  // one for each distinct region
  std::vector<int> decision_of_step;                             // -1 for a call
};

}  // namespace rabbet::driver
