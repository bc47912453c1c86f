// What both GEMMs need to know of a segmented product.
#pragma once

#include <string>

#include "cuda/segments/config.h"
#include "ir/kernel.h"
#include "support/refusable.h"

namespace rabbet::cuda {

struct SegmentedProblem {
  segments::Plan plan;
  bool gathers;
  // The kernel whose programs are emitted. A gathered left operand's finds its rows.
  ir::Kernel emitted;
  // The plain product that the GEMM's planner is given: it has a stored left operand, no segments,
  // and only as much of the right operands as the rows can choose.
  ir::Kernel plain;

  // The members of a Config that segments/config.h lists. `table` is for the plan.
  std::string config_text(int table = 0) const;
};

Refusable<SegmentedProblem> segmented_problem(const ir::Kernel& kernel);

}  // namespace rabbet::cuda
