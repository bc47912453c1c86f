// What the Hopper GEMM needs for operand loops, which kernels/cuda/hopper/operand_loop.h runs.
#pragma once

#include <optional>
#include <string>

#include "emit/emit.h"
#include "targets/cuda/hopper/plan.h"

namespace rabbet::cuda::hopper {

bool has_operand_loops(const ir::Kernel& kernel);

// Why the plan's readers cannot run the kernel's operand loops, if so.
std::optional<Refused> check_operand_loops(const ir::Kernel& kernel, const Plan& plan);

// The members of a part's struct in the Config. Empty if it has no loop.
std::string operand_loop_text(const ir::Kernel& kernel, std::size_t part);

// Gives the loops their width.
emit::EmitOptions with_operand_loops(const ir::Kernel& kernel, emit::EmitOptions options);

}  // namespace rabbet::cuda::hopper
