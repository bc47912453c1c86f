// Turns a plan of the Hopper GEMM into CUDA source and the description of its launch.
#pragma once

#include "target/target.h"
#include "targets/cuda/hopper/plan.h"

namespace rabbet::cuda::hopper {

// The entry that stops the device after a fault in `entry`, or nothing if there can be no fault.
std::string assertion_text(const ir::Kernel& kernel, const std::string& entry);

target::Generated generate(const ir::Kernel& kernel, const ComputedOperands& computed,
                           const Plan& plan);

}  // namespace rabbet::cuda::hopper
