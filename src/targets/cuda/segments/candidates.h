// The ways to run a segmented product: in the Hopper GEMM, or in the few-rows kernel.
#pragma once

#include <memory>
#include <vector>

#include "target/target.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/segments/problem.h"

namespace rabbet::cuda {

using SegmentedProblemPtr = std::shared_ptr<const SegmentedProblem>;

std::vector<target::Candidate> segment_candidates(const ir::Kernel& kernel, const Gpu& gpu);

// Its two halves.
Refusable<std::vector<target::Candidate>> hopper_segments(const SegmentedProblemPtr& problem,
                                                          const Gpu& gpu);
Refusable<std::vector<target::Candidate>> few_rows_segments(const SegmentedProblemPtr& problem,
                                                            const Gpu& gpu);

}  // namespace rabbet::cuda
