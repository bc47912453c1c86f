// Tunes an operation that the host runs itself and has several implementations of. Its choices go
// through the same trial, ranking and store as those of a region.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rabbet/cache.h"
#include "rabbet/compile.h"

namespace rabbet {

// One implementation, bound to scratch arguments. If a function throws Error, the choice is
// rejected for now and tried again later; any other exception stops the tuning.
struct HostChoice {
  std::string name;
  // Runs it and says what is wrong with its results; empty if nothing is. That verdict is stored.
  std::function<std::string()> check;
  // Runs it on the host's stream, to be timed.
  std::function<void()> run;
};

struct HostOperation {
  std::string name;
  std::string key;     // covers all that the result depends on, the choices' names included
  std::string device;  // for people to read
  // Makes the scratch arguments. It is called only if there is something to measure.
  std::function<std::vector<HostChoice>()> prepare;
  bool warns_of_rejections = true;
  // Takes the text of the progress line, on any thread, and must not throw. Optional; by default
  // the line goes to the standard error stream, if that is a terminal.
  std::function<void(const std::string& text)> terminal;
  bool may_measure = true;  // if not, only what is stored counts
};

// The best choice first and the rejected ones last, from the store or measured on the target's
// device. Empty if nothing is stored and nothing can be measured now, as during a stream's capture.
std::vector<cache::Timing> rank_choices(const HostOperation& operation, const Options& options,
                                        const Host& host = {});

}  // namespace rabbet
