// Turns a solution into a plan's steps, and assigns their memory.
#pragma once

#include "driver/solution.h"
#include "runtime/plan.h"

namespace rabbet::driver {

// Fills in every part but the device and the report.
runtime::PlanParts assemble(const Solution& solution, std::int64_t own_allocation_bytes = 0);

}  // namespace rabbet::driver
