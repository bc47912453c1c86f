// What a program's values and accesses look like over one run of columns.
#pragma once

#include <vector>

#include "emit/emit.h"

namespace rabbet::emit {

struct Runs {
  std::vector<bool> in_lanes;  // for each instruction: it differs from column to column
  std::vector<Run> accesses;
};

Runs analyse_runs(const ir::Kernel& kernel, const ir::Program& program, int width);

// Never `aligned`, which only an access can be.
Run position_run(const ir::Index& index, int width);

}  // namespace rabbet::emit
