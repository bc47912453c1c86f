// A model of how long a plan takes: waves of tiles, traffic from L2, and exposed epilogues.
#pragma once

#include "targets/cuda/hopper/plan.h"

namespace rabbet::cuda::hopper {

double estimate_microseconds(const ir::Kernel& kernel, const Demands& demands, const Plan& plan,
                             const Gpu& gpu);

}  // namespace rabbet::cuda::hopper
