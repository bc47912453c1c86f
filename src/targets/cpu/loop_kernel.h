// Kernels without a product: their program, cut into tiles for the threads.
#pragma once

#include "target/target.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

target::Candidate loop_candidate(const target::KernelPtr& kernel, const Machine& machine);

// As Target::partial_blocks.
std::vector<std::int64_t> loop_partial_blocks(const ir::Kernel& kernel, const Machine& machine);

}  // namespace rabbet::cpu
