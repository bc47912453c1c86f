#include "targets/cuda/loaded_kernel.h"

#include <array>
#include <limits>

#include "support/fail.h"
#include "targets/cuda/cubin.h"

namespace rabbet::cuda {

LoadedKernel::LoadedKernel(const target::Binary& binary, const Gpu& gpu, BlockShape shape,
                           const std::string& suffix)
    : function_(dynamic_cast<const Cubin&>(binary).function(shape.shared_bytes, suffix)),
      shape_(shape),
      starts_early_(gpu.has_dependent_launch()) {}

LaunchConfig LoadedKernel::configure(std::int64_t blocks, void* stream) const {
  expect(blocks > 0 && blocks <= std::numeric_limits<int>::max(), "a grid has 1 to 2^31 blocks");
  return {.grid = {static_cast<unsigned>(blocks), 1, 1},
          .block = {static_cast<unsigned>(shape_.threads), 1, 1},
          .shared_bytes = static_cast<unsigned>(shape_.shared_bytes),
          .stream = stream};
}

LaunchAttribute LoadedKernel::cluster_attribute() const {
  return {LaunchAttribute::Id::cluster_dimension, {static_cast<unsigned>(shape_.cluster), 1, 1}};
}

int LoadedKernel::resident_clusters() const {
  LaunchAttribute cluster = cluster_attribute();
  LaunchConfig config = configure(shape_.cluster, nullptr);
  config.attributes = &cluster;
  config.attribute_count = 1;
  int clusters = 0;
  check(driver_api().max_active_clusters(&clusters, function_, &config), "counting clusters");
  return clusters;
}

void LoadedKernel::launch(std::int64_t blocks, void** parameters, void* stream) const {
  std::array<LaunchAttribute, 2> attributes{};
  LaunchConfig config = configure(blocks, stream);
  config.attributes = attributes.data();
  if (shape_.cluster > 1) {
    attributes.at(config.attribute_count++) = cluster_attribute();
  }
  if (starts_early_) {
    attributes.at(config.attribute_count++) = {
        LaunchAttribute::Id::programmatic_stream_serialization, {1}};
  }
  check(driver_api().launch(&config, function_, parameters, nullptr), "launching a kernel");
}

}  // namespace rabbet::cuda
