#include "targets/cuda/hopper/tiling.h"

#include <fmt/core.h>

namespace rabbet::cuda::hopper {

std::string tiling_name(const Tiling& tiling) {
  if (tiling.is_multistage()) {
    return fmt::format("multistage_{}x{}_{}warps{}", tiling.rows, tiling.columns,
                       tiling.consumer_warps(), tiling.pooled_warps > 1 ? "_pooled" : "");
  }
  std::string text = fmt::format("{}_{}x{}", tiling.is_pingpong() ? "pingpong" : "cooperative",
                                 tiling.rows, tiling.columns);
  if (tiling.cluster() > 1) {
    text += fmt::format("_cluster{}x{}", tiling.cluster_rows, tiling.cluster_columns);
  }
  return text;
}

std::vector<Tiling> catalogue() {
  using enum KernelSchedule;
  return {
      // For a long K, where the epilogue hardly counts.
      {cooperative, 128, 256, 2, 1},
      {cooperative, 128, 256, 2, 2},
      {cooperative, 128, 256},
      {cooperative, 256, 128, 1, 2},
      // For a short K or long epilogues.
      {pingpong, 128, 128, 1, 2},
      {pingpong, 128, 128},
      {pingpong, 128, 192, 1, 2},
      {pingpong, 128, 192, 2, 1},
      {pingpong, 128, 160, 1, 2},
      {pingpong, 64, 256, 2, 1},
      // To fill the last wave, and to fit groups and rows.
      {cooperative, 128, 384},
      {cooperative, 256, 192, 1, 2},
      {cooperative, 192, 192},
      {cooperative, 192, 128, 1, 2},
      {cooperative, 128, 192},
      {pingpong, 64, 256},
      {pingpong, 64, 192, 2, 1},
      {pingpong, 64, 192},
      // For small products.
      {cooperative, 128, 128},
      {cooperative, 128, 96},
      {cooperative, 128, 64},
      {pingpong, 64, 128},
      {pingpong, 64, 64},
      {pingpong, 64, 32},
  };
}

std::vector<Tiling> multistage_catalogue() {
  const auto tiling = [](int rows, int columns, int warpgroups, int resident,
                         int pooled_warps = 1) {
    return Tiling{.schedule = KernelSchedule::multistage,
                  .rows = rows,
                  .columns = columns,
                  .producers = 0,
                  .warpgroups = warpgroups,
                  .resident = resident,
                  .pooled_warps = pooled_warps};
  };
  return {
      // For a long K.
      tiling(256, 128, 2, 1, 2),
      tiling(128, 256, 2, 1, 2),
      // For a K too short to pay for trading the sums.
      tiling(256, 128, 2, 1),
      // With a second CTA to hide the epilogue.
      tiling(128, 128, 1, 2),
      tiling(256, 64, 1, 2),
      tiling(128, 96, 1, 2),
      tiling(128, 64, 1, 2),
      tiling(64, 128, 1, 2),
      // To fill the last wave, to fit groups, and to leave registers for operand programs.
      tiling(128, 192, 2, 1),
      tiling(192, 128, 3, 1),
      tiling(128, 128, 2, 1),
      // For small products.
      tiling(64, 64, 1, 2),
      tiling(64, 32, 1, 2),
  };
}

}  // namespace rabbet::cuda::hopper
