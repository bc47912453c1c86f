// Lists a region's choices. A choice is one way to fill the region's outputs: a split into kernels,
// and one of the target's candidates for each kernel.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusion/region.h"
#include "fusion/split.h"
#include "target/target.h"

namespace rabbet::target {

struct ChoiceStep {
  KernelPtr kernel;
  Candidate candidate;
  // For each buffer of the kernel: the region's inputs count first, then its outputs, then the
  // choice's temporaries.
  std::vector<int> buffers;
  std::vector<int> origins;
  std::string copy_reason;  // set if the step only copies
};

struct Choice {
  std::string name;      // unique in its region and stable from shape to shape
  StepKind kind;         // of its main step
  std::string family;    // choices that cut the region in the same way share this
  int fusion_rank = 0;   // 0 for the most fused family of its kind that is legal
  std::string rejected;  // if set, the choice has no steps
  double estimated_microseconds = 0;
  std::vector<ChoiceStep> steps;
  std::vector<Size> temporary_bytes;
  fusion::SplitRule rule;  // that cut the region into these steps
};

struct RegionChoices {
  std::vector<Choice> choices;  // the legal ones by estimate, at least one; then the rejected
  std::vector<fusion::Refusal> refusals;  // fusions that no configuration can run
};

// The forms that some family uses and the target runs. Regions for the target are formed with them.
std::vector<ir::Form> usable_forms(const Target& target);

RegionChoices list_choices(const fusion::Region& region, const Target& target);

// The same choice for the same region at other sizes, far sooner than `list_choices` finds it.
// Nothing if the region is cut differently there, or one of the candidates is not legal.
std::optional<Choice> repeat_choice(const Choice& precedent, const fusion::Region& region,
                                    const Target& target);

}  // namespace rabbet::target
