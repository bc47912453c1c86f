// The tilings in which the few-rows kernel can run a product.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/few_rows/config.h"
#include "targets/cuda/few_rows/problem.h"
#include "targets/cuda/gpu.h"

namespace rabbet::cuda {

// The columns of a tile, counting those of all members.
inline constexpr int widest_few_rows_tile = 256;

struct FewRowsPlan {
  few_rows::Tiling tiling;
  TileFit fit;
  Size ctas;
  int resident_ctas;  // that one SM holds

  // Such as "few_rows_64_split4".
  std::string name() const;
};

// Of the right operands, from global memory.
double bytes_read_for_a_stage(const FewRowsProblem& problem, const few_rows::Tiling& tiling);

// Every tile width and split of K that fits. Refuses rather than return none.
Refusable<std::vector<FewRowsPlan>> few_rows_plans(const ir::Kernel& kernel,
                                                   const FewRowsProblem& problem, const Gpu& gpu);

}  // namespace rabbet::cuda
