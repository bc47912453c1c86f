// Products whose operands are programs, which use every way of fetching between them.
#pragma once

#include "targets/cuda/hopper_programs.h"

namespace rabbet::cuda::testing {

// Those with a computed left operand have "left" in their names.
const std::vector<HopperProgram>& computed_programs();

}  // namespace rabbet::cuda::testing
