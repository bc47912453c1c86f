#include "tune/planted_target.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "rabbet/error.h"
#include "targets/cpu/cpu_target.h"

namespace rabbet::test {
namespace {

using target::Candidate;
using target::Generated;
using target::KernelPtr;
using Buffers = std::span<void* const>;

class TamperedLaunch final : public runtime::Launch {
 public:
  TamperedLaunch(std::shared_ptr<Launch> right, KernelPtr kernel, Tamper tamper)
      : right_(std::move(right)), kernel_(std::move(kernel)), tamper_(std::move(tamper)) {}

  void run(Buffers buffers, void* workspace, const runtime::LaunchContext& context) const override {
    tamper_([&] { right_->run(buffers, workspace, context); },
            static_cast<float*>(output(buffers, DType::f32)),
            static_cast<bool*>(output(buffers, DType::boolean)));
  }

 private:
  void* output(Buffers buffers, DType dtype) const {
    const std::vector<ir::Access>& accesses = kernel_->parts[0].program.accesses;
    const auto store = std::ranges::find_if(accesses, [&](const ir::Access& access) {
      return access.is_store && kernel_->buffers[access.buffer].dtype == dtype;
    });
    return store != accesses.end() ? buffers[store->buffer] : nullptr;
  }

  std::shared_ptr<Launch> right_;
  KernelPtr kernel_;
  Tamper tamper_;
};

// The CPU, while its stream is being captured.
class CapturingDevice final : public runtime::Device {
 public:
  explicit CapturingDevice(const Device& cpu) : cpu_(cpu) {}

  bool is_capturing(void*) const override { return true; }
  std::string identity() const override { return cpu_.identity(); }
  bool is_synchronous() const override { return true; }
  std::shared_ptr<void> activate() const override { return cpu_.activate(); }

  std::shared_ptr<void> allocate(std::size_t) const override { forbidden(); }
  void upload(void*, const void*, std::size_t, void*) const override { forbidden(); }
  void download(void*, const void*, std::size_t, void*) const override { forbidden(); }
  void fill(void*, std::uint8_t, std::size_t, void*) const override { forbidden(); }
  void synchronize(void*) const override { forbidden(); }
  std::size_t timing_scratch_bytes() const override { forbidden(); }
  double time(const std::function<void()>&, void*, const runtime::LaunchContext&) const override {
    forbidden();
  }

 private:
  [[noreturn]] static void forbidden() { throw Error("the device was used during a capture"); }

  const Device& cpu_;
};

class PlantedTarget final : public target::Target {
 public:
  explicit PlantedTarget(Plant plant) : plant_(std::move(plant)) {}

  std::vector<Candidate> own_candidates(const KernelPtr& kernel) const override {
    std::vector<Candidate> all = cpu_->own_candidates(kernel);
    const Candidate right = *std::ranges::find(all, "", &Candidate::rejected);
    const auto count = [&](DType dtype) {
      return std::ranges::count(kernel->buffers, dtype, &ir::KernelBuffer::dtype);
    };
    const bool scatters = !kernel->product && count(DType::i64) == 1;
    if (!scatters && (!kernel->product || count(DType::boolean) != 1)) {
      return {right};
    }
    Candidate planted = right;
    planted.name = "planted";
    // The reference scatters too, with the kernel that has the best estimate.
    planted.estimated_microseconds *= scatters ? 1.1 : 0.9;
    planted.needs_verifying = plant_.needs_verifying;
    planted.generate = [=, this] { return tampered(right.generate(), kernel, plant_); };
    Candidate rival = right;
    if (plant_.wins) {
      rival.generate = [=, this] { return tampered(right.generate(), kernel, {run_slowly}); };
    }
    return {planted, rival};
  }

  std::vector<Candidate> library_candidates(const KernelPtr& kernel) const override {
    return plant_.wins ? std::vector<Candidate>() : cpu_->library_candidates(kernel);
  }
  bool library_accepts(const ir::Kernel& kernel) const override {
    return cpu_->library_accepts(kernel);
  }
  std::vector<std::int64_t> partial_blocks(const ir::Kernel&) const override { return {}; }
  std::vector<Refusable<std::shared_ptr<target::Binary>>> compile(
      std::span<const target::Source> sources, runtime::KernelCache& cache,
      const std::function<void()>& poll) const override {
    return cpu_->compile(sources, cache, poll);
  }
  std::shared_ptr<runtime::Launch> load(const runtime::LaunchDescription& launch,
                                        target::Binaries binaries) const override {
    if (launch.kind != "tampered") {
      return cpu_->load(launch, binaries);
    }
    const auto& [right, kernel, tamper] =
        tampered_.at(std::get<std::int64_t>(launch.parameters.value));
    return std::make_shared<TamperedLaunch>(cpu_->load(right, binaries), kernel, tamper);
  }
  const runtime::Device* device() const override {
    return plant_.capturing ? &capturing_ : cpu_->device();
  }

 private:
  static void run_slowly(const std::function<void()>& run, float*, bool*) {
    run();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }

  // A launch of the kind "tampered", whose one parameter is its position in `tampered_`.
  Generated tampered(Generated generated, const KernelPtr& kernel, const Plant& plant) const {
    generated.sources[0].text.insert(0, plant.extra_source);
    tampered_.push_back({generated.launch, kernel, plant.tamper});
    generated.launch = {"tampered", {static_cast<std::int64_t>(tampered_.size() - 1)}};
    return generated;
  }

  struct Tampered {
    runtime::LaunchDescription right;
    KernelPtr kernel;
    Tamper tamper;
  };

  mutable std::vector<Tampered> tampered_;
  Plant plant_;
  std::unique_ptr<Target> cpu_ = cpu::make_target({});
  CapturingDevice capturing_{*cpu_->device()};
};

}  // namespace

std::unique_ptr<target::Target> make_planted_target(Plant plant) {
  return std::make_unique<PlantedTarget>(std::move(plant));
}

}  // namespace rabbet::test
