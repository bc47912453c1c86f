#include "targets/cpu/cpu_device.h"

#include <chrono>
#include <cstring>
#include <fstream>
#include <new>

#include "support/fail.h"
#include "support/free_memory.h"
#include "targets/cpu/threads.h"

namespace rabbet::cpu {
namespace {

constexpr std::align_val_t alignment{256};
constexpr std::size_t cache_line = 64;

// More than a core's own caches. The shared one is left alone: sweeping it would take longer than
// most kernels, and one core reads it little faster than memory.
constexpr std::size_t sweep_bytes = std::size_t{3} << 20;

std::string processor_name() {
  std::ifstream description("/proc/cpuinfo");
  for (std::string line; std::getline(description, line);) {
    if (line.starts_with("model name") || line.starts_with("CPU part")) {
      return line.substr(line.find(':') + 1);
    }
  }
  return "";
}

class CpuDevice final : public runtime::Device {
 public:
  CpuDevice(const Machine& machine, const Compiler& compiler)
      : machine_(machine), compiler_(compiler) {}

  std::string identity() const override {
    return fmt::format("cpu{}, {}, {} threads, kernels {}", processor_name(), machine_.architecture,
                       machine_.threads, compiler_.identity());
  }

  bool is_synchronous() const override { return true; }
  std::shared_ptr<void> activate() const override { return nullptr; }

  std::shared_ptr<void> allocate(std::size_t bytes) const override {
    return {::operator new(bytes, alignment),
            [](void* memory) { ::operator delete(memory, alignment); }};
  }

  void upload(void* to, const void* from, std::size_t bytes, void*) const override {
    std::memcpy(to, from, bytes);
  }

  void download(void* to, const void* from, std::size_t bytes, void*) const override {
    std::memcpy(to, from, bytes);
  }

  void fill(void* memory, std::uint8_t byte, std::size_t bytes, void*) const override {
    std::memset(memory, byte, bytes);
  }

  void synchronize(void*) const override {}
  bool is_capturing(void*) const override { return false; }

  std::size_t timing_scratch_bytes() const override { return sweep_bytes * machine_.threads; }

  // The sweep also wakes the threads, as the step before would have.
  double time(const std::function<void()>& work, void* scratch,
              const runtime::LaunchContext&) const override {
    const int threads = machine_.threads;
    run_work_items(threads, threads, threads, [scratch](std::int64_t item, int) {
      volatile char* bytes = static_cast<char*>(scratch) + item * sweep_bytes;
      for (std::size_t offset = 0; offset < sweep_bytes; offset += cache_line) {
        bytes[offset] = 0;
      }
    });
    const auto start = std::chrono::steady_clock::now();
    work();
    const auto end = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::micro>(end - start).count();
  }

  bool can_work_aside() const override { return true; }
  std::int64_t free_bytes() const override { return free_memory(); }

 private:
  const Machine& machine_;
  const Compiler& compiler_;
};

}  // namespace

std::unique_ptr<runtime::Device> make_device(const Machine& machine, const Compiler& compiler) {
  return std::make_unique<CpuDevice>(machine, compiler);
}

}  // namespace rabbet::cpu
