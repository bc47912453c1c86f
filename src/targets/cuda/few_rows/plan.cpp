#include "targets/cuda/few_rows/plan.h"

#include <algorithm>

#include "targets/cuda/skeleton.h"

namespace rabbet::cuda {
namespace {

constexpr int weights_in_a_stage = 8192;     // elements of the right operands, as an aim
constexpr int reserved_shared_bytes = 1024;  // by the hardware, for each CTA
constexpr int largest_split = 8;

Size count_tiles(const ir::Kernel& kernel, const TileFit& fit) {
  Size count = 0;
  for (const ir::Part& part : kernel.parts) {
    count = count + ceil_div(part.program.columns, fit.used_columns);
  }
  return count * kernel.parts.front().program.batch;
}

int choose_block_k(int all_columns, const Size& rows) {
  const int least = all_columns <= 128 && rows <= 16 ? 128 : 64;
  return static_cast<int>(
      std::clamp<std::int64_t>(power_of_two_from(weights_in_a_stage / all_columns), least, 256));
}

// Half of an SM's shared memory stays free, so that the next kernel can start early and prefetch.
int count_stages(const few_rows::Tiling& tiling, const Size& ctas, const Gpu& gpu) {
  const int budget = gpu.shared_bytes_per_multiprocessor / 2 - reserved_shared_bytes;
  const int sharing = ctas > gpu.multiprocessors ? 2 : 1;
  return std::clamp(budget / sharing / tiling.stage_bytes(), 3, 6);
}

// Adds a plan for each split of K that is worth trying with this tile.
void add_splits(const ir::Kernel& kernel, few_rows::Tiling tiling, const TileFit& fit,
                const Gpu& gpu, std::vector<FewRowsPlan>& plans) {
  const Size k_blocks = ceil_div(kernel.product->k, tiling.block_k);
  for (int split = 1; split <= (gpu.has_clusters() ? largest_split : 1); split *= 2) {
    const Size ctas = split * count_tiles(kernel, fit);
    if (split > 1 && (split > k_blocks || ctas > 4 * std::int64_t{gpu.multiprocessors})) {
      break;
    }
    tiling.split_k = split;
    tiling.stages = count_stages(tiling, ctas, gpu);
    if (tiling.shared_bytes() <= gpu.shared_bytes_per_block) {
      const int resident =
          gpu.shared_bytes_per_multiprocessor / (tiling.shared_bytes() + reserved_shared_bytes);
      plans.push_back({tiling, fit, ctas, std::max(resident, 1)});
    }
  }
}

}  // namespace

std::string FewRowsPlan::name() const {
  return fmt::format("few_rows_{}_split{}", tiling.columns, tiling.split_k);
}

Refusable<std::vector<FewRowsPlan>> few_rows_plans(const ir::Kernel& kernel,
                                                   const FewRowsProblem& problem, const Gpu& gpu) {
  const Size& rows = kernel.parts.front().program.rows;
  std::vector<FewRowsPlan> plans;
  Refused refused = refuse("{} joined products do not fit in shared memory", problem.members);
  for (int columns = 16; columns * problem.members <= widest_few_rows_tile; columns *= 2) {
    const Refusable<TileFit> fit = fit_tile(kernel, columns);
    if (!fit) {
      refused = fit.refusal();
      continue;
    }
    const few_rows::Tiling tiling{.rows = static_cast<int>(16 * ceil_div(rows, 16).value()),
                                  .columns = columns,
                                  .members = problem.members,
                                  .block_k = choose_block_k(columns * problem.members, rows),
                                  .run_width = fit->width,
                                  .right_k_major = problem.right_k_major};
    add_splits(kernel, tiling, *fit, gpu, plans);
  }
  if (plans.empty()) {
    return refused;
  }
  return plans;
}

}  // namespace rabbet::cuda
