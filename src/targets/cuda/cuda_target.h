// The target for NVIDIA GPUs from sm_80 up.
#pragma once

#include <memory>

#include "target/target.h"

namespace rabbet::cuda {

// With an architecture named it needs no GPU, and has a device only if the GPU here is of that
// architecture. Without one, a missing driver or GPU throws Error.
std::unique_ptr<target::Target> make_target(const target::TargetOptions& options);

}  // namespace rabbet::cuda
