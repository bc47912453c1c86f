// What a chain with an online softmax asks of Hopper's attention kernel, whatever the tiling.
#pragma once

#include <cstdint>
#include <optional>

#include "cuda/attention/config.h"
#include "ir/kernel.h"
#include "support/refusable.h"
#include "targets/cuda/hopper/demands.h"

namespace rabbet::cuda::attention {

using rabbet::attention::Tiling;

struct Operand {
  hopper::TmaTensor tensor;  // its batches are all the multiples of `batch_unit` in the buffer
  bool k_major;
  ir::Index start;  // of a batch's matrix
};

struct Problem {
  Operand queries, keys, values;
  ir::Program scores;    // yields each score, but for `scale`
  double scale = 1;      // positive
  ir::BlockMask visits;  // of one block if the kernel has no block mask
  ir::Program epilogue;  // reads the running totals as accumulators
  Size key_size;
  // The access of a boolean that the scores load for whole blocks of the block mask.
  std::optional<int> switch_access;

  bool masks_rows() const { return visits.rows < scores.rows; }
  bool masks_keys() const { return visits.columns < scores.columns; }
};

// Describes the kernel, or refuses one that no tiling could run.
Refusable<Problem> describe_problem(const ir::Kernel& kernel);

}  // namespace rabbet::cuda::attention
