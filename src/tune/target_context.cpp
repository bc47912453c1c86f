#include "tune/target_context.h"

#include <fmt/core.h>

#include "runtime/kernel_headers.h"
#include "support/hash.h"

namespace rabbet::tune {
namespace {

constexpr std::size_t decisions_kept = 512;
constexpr std::size_t tunings_kept = 4096;

}  // namespace

std::filesystem::path kernel_folder(const std::filesystem::path& cache_folder) {
  return cache_folder / "kernels";
}

std::filesystem::path tuning_folder(const std::filesystem::path& cache_folder) {
  return cache_folder / "tuning";
}

TargetContext::TargetContext(std::string name, target::TargetOptions options,
                             std::unique_ptr<target::Target> target,
                             std::filesystem::path cache_folder)
    : name_(std::move(name)),
      options_(std::move(options)),
      target_(std::move(target)),
      cache_folder_(std::move(cache_folder)),
      decisions_(decisions_kept),
      precedents_(decisions_kept),
      stand_ins_(decisions_kept),
      track_records_(tunings_kept),
      tunings_(tunings_kept) {}

const std::string& TargetContext::tuning_identity() {
  const std::lock_guard lock(mutex_);
  if (tuning_identity_.empty()) {
    std::string kernels;
    for (const runtime::KernelHeader& header : runtime::kernel_headers(name_)) {
      kernels = content_hash({kernels, header.text});
    }
    tuning_identity_ = fmt::format("{} {}; rabbet {}, kernels {:.12}; threads {}, tf32 {}",
                                   target_->device()->identity(), options_.architecture,
                                   RABBET_VERSION, kernels, options_.threads, options_.allow_tf32);
    tuning_identity_ += options_.for_package ? "; for packages" : "";
  }
  return tuning_identity_;
}

std::shared_ptr<target::Binary> TargetContext::find_binary(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = binaries_.find(key);
  return found != binaries_.end() ? found->second : nullptr;
}

void TargetContext::keep_binary(const std::string& key, std::shared_ptr<target::Binary> binary) {
  const std::lock_guard lock(mutex_);
  binaries_.try_emplace(key, std::move(binary));
}

}  // namespace rabbet::tune
