#include "targets/cuda/hopper/tiling.h"

#include <fmt/core.h>

namespace rabbet::cuda::hopper {

std::string Tiling::name() const {
  std::string text =
      fmt::format("{}_{}x{}", is_pingpong() ? "pingpong" : "cooperative", rows, columns);
  if (cluster() > 1) {
    text += fmt::format("_cluster{}x{}", cluster_rows, cluster_columns);
  }
  return text;
}

std::vector<Tiling> catalogue() {
  using enum Schedule;
  return {
      {cooperative, 128, 256, 2, 1},
      {cooperative, 128, 256, 1, 2},
      {cooperative, 128, 256},
      {cooperative, 256, 128, 1, 2},
      {cooperative, 256, 192, 1, 2},
      {cooperative, 192, 192, 2, 1},
      {cooperative, 192, 192},
      {cooperative, 192, 128, 1, 2},
      {cooperative, 128, 192, 2, 1},
      {cooperative, 128, 192},
      {cooperative, 128, 160, 2, 1},
      {cooperative, 128, 128, 2, 1},
      {cooperative, 128, 128},
      {cooperative, 128, 96},
      {cooperative, 128, 64},
      {pingpong, 128, 192, 2, 1},
      {pingpong, 128, 192},
      {pingpong, 128, 160, 2, 1},
      {pingpong, 128, 128, 2, 1},
      {pingpong, 128, 128, 1, 2},
      {pingpong, 128, 128},
      {pingpong, 64, 256, 2, 1},
      {pingpong, 64, 256},
      {pingpong, 64, 192, 2, 1},
      {pingpong, 64, 192},
      {pingpong, 64, 128},
      {pingpong, 64, 64},
      {pingpong, 64, 32},
  };
}

}  // namespace rabbet::cuda::hopper
