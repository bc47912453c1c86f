// The host of work in the background, which borrows nothing from the callers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "rabbet/compile.h"
#include "runtime/device.h"

namespace rabbet::driver {

// Its memory is the device's own, and at most a quarter of what is free. It must stay on the
// thread that made it, and outlive that memory.
class SideHost {
 public:
  SideHost(const runtime::Device& device, int threads, std::function<void()> poll,
           std::function<void(const std::string&)> warn);
  SideHost(const SideHost&) = delete;
  SideHost& operator=(const SideHost&) = delete;
  ~SideHost() = default;

  const Host& host() const { return host_; }

 private:
  std::shared_ptr<void> allocate(std::int64_t bytes);

  const runtime::Device& device_;
  std::shared_ptr<void> active_, stream_;
  std::int64_t held_bytes_ = 0;
  Host host_;
};

}  // namespace rabbet::driver
