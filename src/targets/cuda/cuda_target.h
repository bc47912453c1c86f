// The target for NVIDIA GPUs from sm_80 up.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "target/target.h"

namespace rabbet::cuda {

// With an architecture named it needs no GPU, and has a device only if the GPU here is of that
// architecture. Without one, a missing driver or GPU throws Error.
std::unique_ptr<target::Target> make_target(const target::TargetOptions& options);

// The file that the target would open for "nvrtc" or "cublasLt". Throws Error if there is none.
std::string library_path(std::string_view library, const std::vector<std::string>& folders);

}  // namespace rabbet::cuda
