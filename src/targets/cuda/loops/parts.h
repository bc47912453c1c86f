// Loop kernels with several parts, which kernels/cuda/parts.h runs.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "target/target.h"
#include "targets/cuda/gpu.h"

namespace rabbet::cuda {

target::Candidate parts_candidate(const target::KernelPtr& kernel, const Gpu& gpu);

// As Target::partial_blocks, for such a kernel.
std::vector<std::int64_t> parts_partial_blocks(const ir::Kernel& kernel);

inline constexpr const char* parts_launch_kind = "cuda_parts";
// As Target::load, for that kind.
std::shared_ptr<runtime::Launch> load_parts(const Description& parameters,
                                            const target::Binary& binary, const Gpu& gpu);

}  // namespace rabbet::cuda
