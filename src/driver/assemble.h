// Lays out a solution's steps and plans their memory.
#pragma once

#include "driver/solution.h"
#include "runtime/plan.h"

namespace rabbet::driver {

// All but the device and the report.
runtime::PlanParts assemble(const Solution& solution);

}  // namespace rabbet::driver
