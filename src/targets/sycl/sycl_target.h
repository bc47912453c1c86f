// The target for Intel GPUs and the SYCL CPU device.
#pragma once

#include <memory>

#include "target/target.h"

namespace rabbet::sycl {

// The architecture is "gpu", "cpu", or empty for a GPU if there is one and else the CPU. With "pvc"
// or "bmg" the target only plans and compiles. A missing compiler or device throws Error.
std::unique_ptr<target::Target> make_target(const target::TargetOptions& options);

}  // namespace rabbet::sycl
