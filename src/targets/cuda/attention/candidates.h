// The ways in which Hopper's attention kernel can run a chain of products.
#pragma once

#include <vector>

#include "target/target.h"
#include "targets/cuda/gpu.h"

namespace rabbet::cuda {

// Only for a kernel with links, on a Hopper GPU.
std::vector<target::Candidate> attention_candidates(const target::KernelPtr& kernel,
                                                    const Gpu& gpu);

}  // namespace rabbet::cuda
