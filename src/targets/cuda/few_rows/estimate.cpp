#include "targets/cuda/few_rows/estimate.h"

#include <algorithm>

#include "targets/cuda/skeleton.h"

namespace rabbet::cuda {

double estimate_microseconds(const ir::Kernel& kernel, const FewRowsPlan& plan, const Gpu& gpu,
                             const FewRowsCosts& costs) {
  const few_rows::Tiling& tiling = plan.tiling;
  const std::int64_t k_blocks =
      divide_up(divide_up(kernel.product->k.value(), tiling.block_k), tiling.split_k);
  const std::int64_t ctas_per_sm = divide_up(plan.ctas.value(), gpu.multiprocessors);
  const Size& rows = kernel.parts.front().program.rows;
  const double used_rows = rows.varies() ? tiling.rows : static_cast<double>(rows.value());
  const double left_per_weight = used_rows / (tiling.members * tiling.columns);

  const double line_bytes = tiling.right_k_major ? 2.0 * tiling.block_k : tiling.columns;
  const double memory = static_cast<double>(ir::least_traffic(kernel)) / gpu.bytes_per_microsecond *
                        (costs.memory_factor + costs.reread_factor * left_per_weight +
                         costs.bytes_lost_to_a_line / line_bytes);
  const double filling = static_cast<double>(ctas_per_sm * k_blocks * tiling.weight_bytes()) *
                         (1 + left_per_weight) / costs.sm_bytes_per_microsecond;
  const double waiting =
      static_cast<double>(divide_up(ctas_per_sm, plan.resident_ctas) * k_blocks) /
      (tiling.stages - 1) * costs.round_trip_microseconds;

  const double partial_bytes =
      4 * used_rows * tiling.members * tiling.columns * static_cast<double>(plan.ctas.value());
  const double reducing =
      tiling.split_k > 1 ? partial_bytes / costs.partial_bytes_per_microsecond : 0;
  return costs.fixed_microseconds + std::max({memory, filling, waiting}) +
         costs.unhidden_share * (filling + waiting) + reducing +
         costs.microseconds_per_split * tiling.split_k;
}

}  // namespace rabbet::cuda
