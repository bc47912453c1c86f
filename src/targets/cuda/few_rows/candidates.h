// Lists the configurations of the split-K kernel for up to 64 rows (kernels/cuda/few_rows.h) as
// candidates for a kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "target/target.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/skeleton.h"

namespace rabbet::cuda {

// The tilings with the best estimates, or a single rejected candidate if none can run the kernel.
// If `write` is set, it generates a candidate's code, from a skeleton that it may change first.
std::vector<target::Candidate> few_rows_candidates(
    const target::KernelPtr& kernel, const Gpu& gpu,
    const std::function<target::Generated(SkeletonUse)>& write = {});

// The tile width to cut reductions into, if some are wider than every tile.
std::vector<std::int64_t> few_rows_partial_blocks(const ir::Kernel& kernel);

}  // namespace rabbet::cuda
