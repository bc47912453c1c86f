// Writes the report of a solution.
#pragma once

#include "driver/solution.h"
#include "rabbet/report.h"

namespace rabbet::driver {

// All but the memory and the counts of work done. Its steps match those of `assemble`.
Report describe(const Solution& solution);

}  // namespace rabbet::driver
