// Loop kernels for programs with reductions.
#pragma once

#include <vector>

#include "targets/cuda/loops/loop_facts.h"

namespace rabbet::cuda {

// A plan that streams each group, and any that keep it in registers between sweeps.
std::vector<LoopPlan> plan_reductions(const ir::Kernel& kernel, const LoopFacts& facts,
                                      const Gpu& gpu);

// Blocks to cut the groups into where there are too few groups to fill the GPU.
std::vector<std::int64_t> loop_partial_blocks(const ir::Kernel& kernel, const Gpu& gpu);

}  // namespace rabbet::cuda
