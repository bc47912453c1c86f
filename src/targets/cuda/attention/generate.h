// Writes the source of Hopper's attention kernel for one plan, and describes its launch.
#pragma once

#include <string>

#include "target/target.h"
#include "targets/cuda/attention/plan.h"

namespace rabbet::cuda::attention {

// Such as "attention_128x128" or "attention_64x64_split4_two_resident".
std::string tiling_name(const Tiling& tiling);

target::Generated generate(const ir::Kernel& kernel, const Problem& problem, const Plan& plan);

}  // namespace rabbet::cuda::attention
