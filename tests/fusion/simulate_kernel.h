// Evaluates one kernel by its definition in ir/kernel.h.
#pragma once

#include <vector>

#include "fusion/simulated_memory.h"
#include "ir/kernel.h"

namespace rabbet::fusion {

// Throws if one point reads an element that another writes.
void simulate_kernel(const ir::Kernel& kernel, const std::vector<Address>& buffers);

}  // namespace rabbet::fusion
