#include "targets/cuda/cuda_device.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "support/fail.h"
#include "targets/cuda/driver_api.h"

namespace rabbet::cuda {
namespace {

constexpr unsigned flush_threads = 1024;
constexpr double shortest_microseconds = 0.5;  // below which a difference of two times is noise

// How long the GPU is first held back for the host to queue the work, and at the longest.
constexpr std::int64_t first_hold_nanoseconds = 80'000;
constexpr std::int64_t longest_hold_nanoseconds = 2'000'000;

std::shared_ptr<void> enter(void* context) {
  const DriverApi& api = driver_api();
  void* current = nullptr;
  check(api.context_current(&current), "asking for the current context");
  if (current == context) {
    return nullptr;
  }
  check(api.context_push(context), "entering the GPU's context");
  return {context, [&api](void* left) { api.context_pop(&left); }};
}

std::shared_ptr<void> make_event() {
  void* event = nullptr;
  check(driver_api().event_create(&event, 0), "making an event");
  return {event, driver_api().event_destroy};
}

class CudaDevice final : public runtime::Device {
 public:
  CudaDevice(int index, const Gpu& gpu, std::shared_ptr<const Compiler> compiler,
             std::function<std::string()> library_version)
      : gpu_(gpu), compiler_(std::move(compiler)), library_version_(std::move(library_version)) {
    check(api_.device_get(&device_, index), "looking for the GPU");
    // Never released, since the kernels loaded into it stay for good.
    check(api_.primary_context_retain(&context_, device_), "opening the GPU");
  }

  std::string identity() const override {
    std::array<char, 256> name{};
    check(api_.device_name(name.data(), name.size() - 1, device_), "asking for the GPU's name");
    return fmt::format("{} ({}, {} multiprocessors), NVRTC {}, cuBLASLt {}", name.data(),
                       gpu_.architecture(), gpu_.multiprocessors, compiler_->version(),
                       library_version_());
  }

  bool is_synchronous() const override { return false; }

  std::shared_ptr<void> activate() const override { return enter(context_); }

  std::shared_ptr<void> allocate(std::size_t bytes) const override {
    const auto active = activate();
    void* memory = nullptr;
    check(api_.allocate(&memory, std::max<std::size_t>(bytes, 1)),
          fmt::format("allocating {} bytes", bytes));
    return {memory, [&api = api_, context = context_](void* address) {
              if (void* left = nullptr; api.context_push(context) == 0) {
                api.release(address);
                api.context_pop(&left);
              }
            }};
  }

  void upload(void* to, const void* from, std::size_t bytes, void* stream) const override {
    const auto active = activate();
    check(api_.copy_to_device(to, from, bytes, stream), "copying to the GPU");
    synchronize(stream);
  }

  void download(void* to, const void* from, std::size_t bytes, void* stream) const override {
    const auto active = activate();
    check(api_.copy_to_host(to, from, bytes, stream), "copying from the GPU");
    synchronize(stream);
  }

  void fill(void* memory, std::uint8_t byte, std::size_t bytes, void* stream) const override {
    const auto active = activate();
    check(api_.fill(memory, byte, bytes, stream), "filling memory");
  }

  void synchronize(void* stream) const override {
    const auto active = activate();
    check(api_.stream_synchronize(stream), "waiting for the GPU");
  }

  bool is_capturing(void* stream) const override {
    const auto active = activate();
    int capture = 0;
    // The default stream answers with an error while another stream's capture involves it.
    return api_.stream_is_capturing(stream, &capture) != 0 || capture != 0;
  }

  std::size_t timing_scratch_bytes() const override { return 2 * gpu_.l2_bytes; }

  // A step that follows another kernel can overlap its start with that kernel's end. So the work is
  // timed after an empty kernel, whose own time, with that of the events, is then taken off.
  double time(const std::function<void()>& work, void* scratch,
              const runtime::LaunchContext& context) const override {
    const auto active = activate();
    std::call_once(calibrated_, [&] {
      std::array<double, 7> times{};
      for (double& time : times) {
        time = time_after_empty_kernel([] {}, scratch, context.stream);
      }
      std::ranges::sort(times);
      empty_microseconds_ = times[times.size() / 2];
    });
    return std::max(time_after_empty_kernel(work, scratch, context.stream) - empty_microseconds_,
                    shortest_microseconds);
  }

  bool can_work_aside() const override { return true; }

  std::shared_ptr<void> open_side_stream() const override {
    // In the default mode, an allocation or a wait on any thread ends a capture with an error.
    CaptureMode mode = CaptureMode::relaxed;
    check(api_.exchange_capture_mode(&mode), "setting a thread's capture mode");
    void* stream = nullptr;
    check(api_.stream_create(&stream, StreamFlags::non_blocking), "making a stream");
    return {stream, api_.stream_destroy};
  }

  std::int64_t free_bytes() const override {
    const auto active = activate();
    std::size_t free = 0;
    std::size_t total = 0;
    check(api_.memory_info(&free, &total), "asking for the free memory");
    return static_cast<std::int64_t>(free);
  }

 private:
  double time_after_empty_kernel(const std::function<void()>& work, void* scratch,
                                 void* stream) const {
    const auto start = make_event();
    const auto end = make_event();
    for (std::int64_t hold = first_hold_nanoseconds;; hold *= 5) {
      flush_and_hold(scratch, static_cast<std::int64_t>(timing_scratch_bytes()), hold, stream);
      check(api_.event_record(start.get(), stream), "starting a timer");
      flush_and_hold(scratch, 0, 0, stream);
      work();
      check(api_.event_record(end.get(), stream), "stopping a timer");
      const bool gpu_waited_for_host = api_.event_query(start.get()) == 0;
      check(api_.event_synchronize(end.get()), "running a kernel");
      if (!gpu_waited_for_host || hold >= longest_hold_nanoseconds) {
        break;
      }
    }
    float milliseconds = 0;
    check(api_.event_elapsed(&milliseconds, start.get(), end.get()), "reading a timer");
    return 1e3 * milliseconds;
  }

  void* flush_function() const {
    const std::scoped_lock lock(mutex_);
    if (!flush_) {
      auto cubin = compiler_->compile({"flush_and_hold", "#include \"cuda/timing.h\"\n"}, nullptr);
      if (!cubin) {
        fail("{}", cubin.refusal().reason);
      }
      flush_ = *cubin;
    }
    return flush_->function(0, "");
  }

  void flush_and_hold(void* scratch, std::int64_t bytes, std::int64_t nanoseconds,
                      void* stream) const {
    std::array<void*, 3> parameters{&scratch, &bytes, &nanoseconds};
    const LaunchConfig config{
        .grid = {static_cast<unsigned>(bytes > 0 ? gpu_.multiprocessors : 1), 1, 1},
        .block = {bytes > 0 ? flush_threads : 1, 1, 1},
        .stream = stream};
    check(api_.launch(&config, flush_function(), parameters.data(), nullptr), "emptying the cache");
  }

  const DriverApi& api_ = driver_api();
  Gpu gpu_;
  std::shared_ptr<const Compiler> compiler_;
  std::function<std::string()> library_version_;
  int device_ = 0;
  void* context_ = nullptr;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Cubin> flush_;
  mutable std::once_flag calibrated_;
  mutable double empty_microseconds_ = 0;
};

}  // namespace

std::unique_ptr<runtime::Device> make_device(int index, const Gpu& gpu,
                                             std::shared_ptr<const Compiler> compiler,
                                             std::function<std::string()> library_version) {
  return std::make_unique<CudaDevice>(index, gpu, std::move(compiler), std::move(library_version));
}

}  // namespace rabbet::cuda
