// Made-up inputs for a region, so that tuning never touches a user's tensors or random state.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "ir/graph.h"
#include "tune/scratch.h"

namespace rabbet::tune {

// The values that suit an input, judging by what is done with it.
struct InputRange {
  static constexpr std::int64_t no_limit = std::numeric_limits<std::int64_t>::max();

  // Floats lie within this of 0. Operands of a product get one that gives its results a standard
  // deviation of 1, where activations neither saturate nor vanish.
  double amplitude = std::numeric_limits<double>::infinity();
  bool positive = false;                // it reaches a root or a logarithm
  std::int64_t index_limit = no_limit;  // it indexes an axis of this extent
};

std::vector<InputRange> input_ranges(const ir::Graph& graph);

// The same on every run, and no better aligned than the graph says.
class ScratchInputs {
 public:
  ScratchInputs(const ir::Graph& graph, Scratch& scratch);

  const std::vector<void*>& addresses() const { return addresses_; }

 private:
  std::vector<std::vector<std::byte>> on_host_;
  std::vector<void*> addresses_;
};

}  // namespace rabbet::tune
