// A GPU, used through its primary context, which PyTorch and the CUDA runtime share.
#pragma once

#include <memory>

#include "runtime/device.h"
#include "targets/cuda/compiler.h"
#include "targets/cuda/gpu.h"

namespace rabbet::cuda {

// `library_version` tells which cuBLASLt is in use; it is asked only for the device's identity.
std::unique_ptr<runtime::Device> make_device(int index, const Gpu& gpu,
                                             std::shared_ptr<const Compiler> compiler,
                                             std::function<std::string()> library_version);

}  // namespace rabbet::cuda
