// The cost model of the few-rows kernel: the longest of reading memory, filling one SM, and waiting
// for each lap of the ring, plus the split-K reduction.
#pragma once

#include "targets/cuda/few_rows/plan.h"

namespace rabbet::cuda {

// Costs on an H100 SXM. scripts/fit_cost_model.py fits these, and compares its fit with them.
struct FewRowsCosts {
  double fixed_microseconds = 1.0;
  double round_trip_microseconds = 1.0;
  double sm_bytes_per_microsecond = 62e3;
  double partial_bytes_per_microsecond = 0.9e6;
  double microseconds_per_split = 0.08;
  double memory_factor = 0.97;       // reading alone is faster than a copy
  double reread_factor = 0.02;       // for the left operand, which each CTA reads from L2
  double bytes_lost_to_a_line = 10;  // short lines use memory less well
  double unhidden_share = 0.03;      // of filling and waiting, where they are not the longest

  RABBET_FIELDS(fixed_microseconds, round_trip_microseconds, sm_bytes_per_microsecond,
                partial_bytes_per_microsecond, microseconds_per_split, memory_factor, reread_factor,
                bytes_lost_to_a_line, unhidden_share)
};

double estimate_microseconds(const ir::Kernel& kernel, const FewRowsProblem& problem,
                             const FewRowsPlan& plan, const Gpu& gpu,
                             const FewRowsCosts& costs = {});

}  // namespace rabbet::cuda
