// Makes loops that do not depend on one another the parts of one kernel, so that an optimizer's
// step or a concatenation of many pieces takes a few launches.
#pragma once

#include <vector>

#include "fusion/partition.h"

namespace rabbet::fusion {

enum class Bundling {
  // For a whole graph: small loops, loops that share a program, and the pieces of a concatenation.
  worthwhile,
  // For a region that was bundled in that way.
  all,
};

// Replaces such steps by groups with several parts. Without `ir::Form::loop_parts` among the
// `forms` the steps stay as they are, and a long list of loops is noted as a refusal.
void bundle_loops(Partition& cut, Bundling bundling, const std::vector<ir::Form>& forms);

}  // namespace rabbet::fusion
