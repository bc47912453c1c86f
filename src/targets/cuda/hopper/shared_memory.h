// Divides a block's shared memory: the epilogue takes what it needs, and the stages get the rest.
#pragma once

#include <optional>

#include "targets/cuda/hopper/plan.h"

namespace rabbet::cuda::hopper {

// Fills in the plan's `memory` and the offsets of its routes, or says why it cannot.
std::optional<Refused> lay_out_shared_memory(const ir::Kernel& kernel, const Demands& demands,
                                             const Gpu& gpu, Plan& plan);

}  // namespace rabbet::cuda::hopper
