// A SYCL device, reached through the shim in kernels/sycl/shim.h.
#pragma once

#include <memory>
#include <string>

#include "rabbet/error.h"
#include "runtime/device.h"
#include "sycl/calls.h"
#include "targets/sycl/compiler.h"
#include "targets/sycl/machine.h"

namespace rabbet::sycl {

// A stream is an in-order sycl::queue on this device; null stands for a queue of our own. The CPU
// device also takes ordinary memory, and each launch waits for it.
class Device final : public runtime::Device {
 public:
  // Compiles the shim unless the cache has it. Throws Error with what to install if there is no
  // such device.
  Device(sycl_calls::Kind kind, int index, const Compiler& compiler, runtime::KernelCache& cache);

  Machine machine() const;

  void launch(const target::Binary& binary, const void* parameters, void* workspace,
              void* stream) const;

  std::string identity() const override;
  bool is_synchronous() const override { return facts_.is_cpu; }
  std::shared_ptr<void> activate() const override { return nullptr; }
  std::shared_ptr<void> allocate(std::size_t bytes) const override;
  void upload(void* to, const void* from, std::size_t bytes, void* stream) const override;
  void download(void* to, const void* from, std::size_t bytes, void* stream) const override;
  void fill(void* memory, std::uint8_t byte, std::size_t bytes, void* stream) const override;
  void synchronize(void* stream) const override;
  bool is_capturing(void* stream) const override;
  std::size_t timing_scratch_bytes() const override;
  double time(const std::function<void()>& work, void* scratch,
              const runtime::LaunchContext& context) const override;

 private:
  void* queue_of(void* stream) const;

  const sycl_calls::Shim& shim_;
  std::string toolchain_identity_;
  sycl_calls::DeviceFacts facts_{};
  std::shared_ptr<void> queue_;
};

// Calls a function of the shim or an entry, and throws Error with its message if it fails.
template <class Function, class... Arguments>
void call(Function* function, Arguments&&... arguments) {
  sycl_calls::Failure failure;
  if (!function(arguments..., failure)) {
    throw Error(std::string("SYCL: ") + failure.text);
  }
}

}  // namespace rabbet::sycl
