// A trial checks choices on scratch data, and times those that pass. It is the same for a region's
// choices and for a host's.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "rabbet/compile.h"
#include "tune/ranking.h"
#include "tune/scratch.h"

namespace rabbet::tune {

// A choice that is ready to run on scratch data. Both functions throw Error if it cannot run.
struct TrialChoice {
  std::string name;
  // Runs it from the first contents of the data, and gives the reason to reject it, if any.
  std::function<std::string()> check;
  std::function<void()> run;
};

// Puts what it finds in the ranking, and returns the names of the choices that passed their check.
// Choices that the ranking has timed before run only if an untimed one passes, to be compared with
// it; if all are timed, or the effort is Tune::off, they are only checked. Throws CannotTry and
// NoGap. The device must be active.
std::vector<std::string> run_trial(std::span<const TrialChoice> choices, Tune effort,
                                   Scratch& scratch, Ranking& ranking, Compilation& compilation);

}  // namespace rabbet::tune
