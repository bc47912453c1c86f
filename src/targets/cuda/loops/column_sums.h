// Plans a loop kernel that reduces whole rows and sums its columns, for kernels/cuda/column_sums.h.
#pragma once

#include <vector>

#include "targets/cuda/loops/loop_facts.h"

namespace rabbet::cuda {

std::vector<LoopPlan> plan_column_sums(const ir::Kernel& kernel, const LoopFacts& facts);

}  // namespace rabbet::cuda
