// How the GEMMs evaluate operand programs: along which axis, in runs of what width, and at what
// cost. kernels/cuda/operands/computed_block.h is the device's side of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "emit/emit.h"
#include "ir/kernel.h"
#include "targets/cuda/operands/footprint.h"

namespace rabbet::cuda {

struct ComputedOperand {
  ir::Program program;  // turned so that its columns are the axis along which runs lie
  int width;
  std::vector<std::optional<Footprint>> footprints;  // for each access
  int registers;                                     // that hold one run's loads
  double loads, bytes, instructions;                 // for each element, roughly
};

// The left operand, or all the right ones. They are all computed if any is a program.
struct ComputedSide {
  bool k_major;
  std::vector<std::vector<ComputedOperand>> parts;  // the left operand is one part of one member

  int widest_run() const;
  // These are the most that any part takes. `threads` share the `elements` of all its members.
  int registers(int elements, int threads) const;
  double instructions_per_element() const;
  double bytes_per_element() const;
};

struct ComputedOperands {
  std::optional<ComputedSide> left, right;

  bool any() const { return left || right; }

  // The options with the turned programs as variants, which `config_text` refers to.
  emit::EmitOptions emit_options(const ir::Kernel& kernel, emit::EmitOptions options) const;
  // The members of a Config that describe each operand, and its list `Left`.
  std::string config_text(const ir::Kernel& kernel) const;
  // The member of a part's struct that lists its `Rights`.
  std::string part_text(std::size_t part) const;
};

// For a kernel with one product, and neither links nor side products.
ComputedOperands find_computed_operands(const ir::Kernel& kernel);

}  // namespace rabbet::cuda
