// Launches the Hopper product. Its tensor maps are encoded once, and a call only sets addresses.
#pragma once

#include <memory>

#include "emit/emit.h"
#include "target/target.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/hopper/plan.h"

namespace rabbet::cuda::hopper {

// Needs the device, activated. Throws Error if the GPU cannot hold one cluster.
std::shared_ptr<runtime::Launch> make_launch(const target::Binary& binary, const Plan& plan,
                                             const emit::ArgumentWords& arguments, const Gpu& gpu);

}  // namespace rabbet::cuda::hopper
