// Loop kernels with several parts, whose tiles the threads share.
#pragma once

#include "target/target.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

target::Candidate parts_candidate(const target::KernelPtr& kernel, const Machine& machine);

// As Target::partial_blocks, for such a kernel.
std::vector<std::int64_t> parts_partial_blocks(const ir::Kernel& kernel, const Machine& machine);

inline constexpr const char* parts_launch_kind = "cpu_parts";
// As Target::load, for that kind.
std::shared_ptr<runtime::Launch> load_parts(const Description& parameters,
                                            target::Binaries binaries);

}  // namespace rabbet::cpu
