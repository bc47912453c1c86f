#include "driver/side_host.h"

#include <utility>

namespace rabbet::driver {
namespace {

constexpr std::int64_t parts_of_free_memory = 4;

}  // namespace

SideHost::SideHost(const runtime::Device& device, int threads, std::function<void()> poll,
                   std::function<void(const std::string&)> warn)
    : device_(device),
      active_(device.activate()),
      stream_(device.open_side_stream()),
      host_{.stream = stream_.get(),
            .threads = threads,
            .allocate = [this](std::size_t bytes) { return allocate(std::int64_t(bytes)); },
            .poll = std::move(poll),
            .warn = std::move(warn)} {}

std::shared_ptr<void> SideHost::allocate(std::int64_t bytes) {
  if ((held_bytes_ + bytes) * parts_of_free_memory > device_.free_bytes() + held_bytes_) {
    return nullptr;
  }
  const std::shared_ptr<void> memory = device_.allocate(bytes);
  held_bytes_ += bytes;
  return {memory.get(), [this, memory, bytes](void* /*address*/) { held_bytes_ -= bytes; }};
}

}  // namespace rabbet::driver
