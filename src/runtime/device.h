// The interfaces through which plans are run and timed: a device, and a launch that is loaded on
// it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace rabbet::runtime {

struct LaunchContext {
  void* stream = nullptr;  // a CUstream or a sycl::queue*; null is the device's default
  int threads = 0;         // for the CPU; 0 is OpenMP's default
  // Device memory for an int that takes a kernel's Fault. Where it is null, as in a user's run on a
  // GPU, a fault is a device assertion.
  void* fault = nullptr;
};

// A kernel or a library call, ready to run on any buffers. Several threads may run it at once.
class Launch {
 public:
  virtual ~Launch() = default;
  // `buffers` follow the kernel's list. The workspace is aligned to 256 bytes and not initialised.
  virtual void run(std::span<void* const> buffers, void* workspace,
                   const LaunchContext& context) const = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  // Tells apart the hardware, compilers and libraries that tuning results do not carry between.
  virtual std::string identity() const = 0;

  // Whether work is done when a launch returns, so that the caller can read its fault at once.
  virtual bool is_synchronous() const = 0;

  // Makes this device the calling thread's until the result is dropped. Launches need that.
  virtual std::shared_ptr<void> activate() const = 0;

  // Returns device memory aligned to 256 bytes. It serves only hosts that bring no allocator.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) const = 0;

  // Both copies wait for the stream's earlier work, and return when they are done.
  virtual void upload(void* to, const void* from, std::size_t bytes, void* stream) const = 0;
  virtual void download(void* to, const void* from, std::size_t bytes, void* stream) const = 0;

  virtual void fill(void* memory, std::uint8_t byte, std::size_t bytes, void* stream) const = 0;
  virtual void synchronize(void* stream) const = 0;

  // Whether the stream is being recorded into a graph, when nothing may be measured or waited for.
  virtual bool is_capturing(void* stream) const = 0;

  // The bytes of scratch memory that `time` needs to empty the caches.
  virtual std::size_t timing_scratch_bytes() const = 0;

  // Microseconds for one run of what `work` launches, from cold caches and without launch gaps.
  virtual double time(const std::function<void()>& work, void* scratch,
                      const LaunchContext& context) const = 0;

  // Whether a second thread may compile for it and run trials while it serves. Only such a device
  // needs the two functions below.
  virtual bool can_work_aside() const { return false; }
  // A stream that waits for no other. From then on, nothing that the calling thread does breaks
  // another's capture. The device must be active.
  virtual std::shared_ptr<void> open_side_stream() const { return nullptr; }
  virtual std::int64_t free_bytes() const { return 0; }
};

}  // namespace rabbet::runtime
