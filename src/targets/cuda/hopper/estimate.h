// A model of how long a plan takes: waves of tiles, traffic through L2, and exposed epilogues.
#pragma once

#include "targets/cuda/hopper/plan.h"

namespace rabbet::cuda::hopper {

// The plan whose rings suit the tiling best. They do not depend on the number of tiles, so that a
// new length compiles nothing.
Refusable<Plan> best_plan(const ir::Kernel& kernel, const Demands& demands, const Tiling& tiling,
                          const Gpu& gpu);

double estimate_microseconds(const ir::Kernel& kernel, const Demands& demands, const Plan& plan,
                             const Gpu& gpu);

}  // namespace rabbet::cuda::hopper
