// How one region is to run.
#pragma once

#include <memory>
#include <vector>

#include "rabbet/report.h"
#include "target/choice.h"

namespace rabbet::tune {

// It serves every equal region, so its origins are the numbers of the region's own nodes.
struct Decision {
  target::Choice choice;
  // For each step of the choice. Launches are null if the target has no device.
  std::vector<std::shared_ptr<const runtime::Launch>> launches;
  std::vector<target::Generated> generated;

  std::vector<ChoiceReport> choices;
  std::vector<fusion::Refusal> refusals;
  bool provisional = false;  // not tuned, for lack of patience or during a capture
  bool may_improve = false;  // a choice met an accident, so the next plan decides anew
};

}  // namespace rabbet::tune
