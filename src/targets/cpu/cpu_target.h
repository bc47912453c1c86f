// The CPU target: SIMD kernels built by the system's C++ compiler, and oneDNN as the library.
#pragma once

#include <memory>

#include "target/target.h"

namespace rabbet::cpu {

// `options.architecture` is empty for this machine's widest vectors, or names narrower ones:
// "avx512", "avx2" or "generic". Throws Error for a name that is unknown or that the CPU lacks.
std::unique_ptr<target::Target> make_target(const target::TargetOptions& options);

}  // namespace rabbet::cpu
