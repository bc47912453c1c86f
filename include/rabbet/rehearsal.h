// Trying a graph on random inputs: to see it run, to check it, and to time it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rabbet/compile.h"

namespace rabbet {

// How far a tensor is from the float64 interpreter's.
struct Deviation {
  // The largest difference, as a share of the interpreter's largest finite magnitude. Infinite if
  // integers, infinities or NaNs differ.
  double error = 0;
  // What rounding may explain, given the narrowest float that the tensor is computed from.
  double tolerance = 0;

  bool is_tolerable() const { return error <= tolerance; }
};

// An output, an updated input, or an operand of a call.
struct Observation {
  std::string name;            // such as "output 0"
  std::string type;            // such as "bf16[8, 64]"
  std::vector<double> values;  // row-major
  std::optional<Deviation> deviation;
};

// A plan with memory of its own on the target's device. Float inputs are uniform in [-1, 1], and
// the others are 0 or 1. Calls are not run: such random tensors stand in for their results.
class Rehearsal {
 public:
  // Throws Error if the target's device is not here.
  Rehearsal(const Graph& graph, const Options& options, std::span<const std::int64_t> sizes,
            std::uint64_t seed = 0);

  Report report() const;

  // One run from the same inputs each time. `check` fills in the deviations.
  std::vector<Observation> run(bool check);

  // The time of each of several runs, from cold caches.
  std::vector<double> microseconds(int runs);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace rabbet
