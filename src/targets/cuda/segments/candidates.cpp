#include "targets/cuda/segments/candidates.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace rabbet::cuda {

std::vector<target::Candidate> segment_candidates(const ir::Kernel& kernel, const Gpu& gpu) {
  std::vector<target::Candidate> all;
  const auto add = [&](const char* name, Refusable<std::vector<target::Candidate>> candidates) {
    if (candidates) {
      std::ranges::move(*candidates, std::back_inserter(all));
    } else {
      all.push_back({name, target::StepKind::own_product, candidates.refusal().reason});
    }
  };
  Refusable<SegmentedProblem> described = segmented_problem(kernel);
  if (!described) {
    add("segments", described.refusal());
    return all;
  }
  const auto problem = std::make_shared<const SegmentedProblem>(std::move(*described));
  add("hopper", hopper_segments(problem, gpu));
  add("few_rows", few_rows_segments(problem, gpu));
  return all;
}

}  // namespace rabbet::cuda
