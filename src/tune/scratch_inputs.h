// Made-up inputs for a region, so that tuning never touches a user's tensors or random state.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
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
  bool distinct = false;                // it says where to write, so its values should differ
  std::int64_t segmented_extent = 0;    // if positive, it holds the ends of segments of this extent
};

std::vector<InputRange> input_ranges(const ir::Graph& graph);

// The values of a region's inputs in scratch memory. They are the same in every process, and no
// better aligned than the graph says.
class ScratchInputs {
 public:
  // `updated` has the memory for each of the graph's updates, which is left for `write` to fill.
  ScratchInputs(const ir::Graph& graph, std::span<void* const> updated, Scratch& scratch);

  const std::vector<void*>& addresses() const { return addresses_; }

  // Writes the values of this input of the graph to device memory with the input's layout.
  void write(ir::ValueId input, void* memory) const;

  // Draws indices from a smaller range, for a region that adds to them or multiplies them before it
  // uses them. False if they are all 0 already.
  bool shrink_indices();

 private:
  std::size_t position_of(ir::ValueId input) const;
  const ir::Input& input_at(std::size_t position) const;
  std::vector<std::byte> values_at(std::size_t position) const;
  void refresh(std::size_t position);

  const ir::Graph& graph_;
  const Scratch& scratch_;
  std::vector<InputRange> ranges_;
  std::vector<std::vector<std::byte>> on_host_;  // empty for the inputs on the device
  std::vector<void*> addresses_;
};

}  // namespace rabbet::tune
