// What the few-rows kernel needs to know of a product: whether it can read the operands, and how
// the epilogues lie on a tile.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel.h"
#include "support/refusable.h"
#include "targets/cuda/operands/computed_operands.h"

namespace rabbet::cuda {

struct FewRowsProblem {
  int members;         // the most right operands in one part
  bool right_k_major;  // whether K is their contiguous axis, and not N
  ComputedOperands computed;
};

// K as the kernel counts it, in elements of 16 bits or pairs of 8.
Size few_rows_k(const ir::Kernel& kernel);

// Refuses operands that the kernel cannot read. It does not look at the programs.
Refusable<FewRowsProblem> few_rows_problem(const ir::Kernel& kernel);

// How the programs lie on a tile of columns.
struct TileFit {
  int used_columns;  // fewer than the tile has where groups or partners do not divide it
  int width;         // of a run
  std::vector<int> group_columns;  // for each part, padded to the lanes that merge a group
};

Refusable<TileFit> fit_tile(const ir::Kernel& kernel, int columns);

// The words of the struct Operands of kernels/cuda/few_rows.h.
std::vector<Size> operand_words(const ir::Kernel& kernel, const FewRowsProblem& problem,
                                int used_columns, int prefetched_k_blocks);

}  // namespace rabbet::cuda
