// The targets by name, and the workbench that this process keeps for each.
#pragma once

#include <memory>
#include <string_view>

#include "rabbet/compile.h"
#include "tune/workbench.h"

namespace rabbet::driver {

// Throws Error with the known names unless this is one of them, perhaps with an architecture.
void check_target_name(std::string_view target);

// All graphs with the same target, device, threads and environment share one.
std::shared_ptr<tune::Workbench> workbench_for(const Options& options, int threads);

// Later plans start from what is on disk.
void forget_workbenches();

}  // namespace rabbet::driver
