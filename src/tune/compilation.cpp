#include "tune/compilation.h"

#include <algorithm>
#include <utility>

#include "support/log.h"

namespace rabbet::tune {

Compilation::Compilation(std::shared_ptr<TargetContext> target_context, const Host& host,
                         Terminal terminal)
    : target_context_(std::move(target_context)),
      host_(host),
      kernel_cache_(kernel_folder(target_context_->cache_folder())),
      progress_(terminal ? std::move(terminal) : terminal_of(stderr)) {}

std::shared_ptr<const runtime::Device> Compilation::device() const {
  return {target_context_, target_context_->target().device()};
}

bool Compilation::has_kernels(std::span<const target::Source> sources) const {
  return std::ranges::all_of(sources, [&](const target::Source& source) {
    const std::string key = key_of(source);
    return target_context_->find_binary(key) || requested_.contains(key) ||
           target_context_->target().is_cached(source, kernel_cache_);
  });
}

void Compilation::request(std::span<const target::Source> sources) {
  for (const target::Source& source : sources) {
    std::string key = key_of(source);
    if (!target_context_->find_binary(key) && requested_.insert(std::move(key)).second) {
      batch_.push_back(source);
    }
  }
}

void Compilation::compile_requested() {
  if (batch_.empty()) {
    return;
  }
  const double start = progress_.seconds();
  progress_.set_activity(fmt::format("compiling {} kernels", batch_.size()));
  const std::vector<Compiled> binaries =
      target_context_->target().compile(batch_, kernel_cache_, [this] { poll(); });
  // Ctrl-C also ends the compilers, and the user should see the interrupt, not their failures.
  poll();
  log_message("compiled or loaded {} kernels in {:.2f} s", batch_.size(),
              progress_.seconds() - start);

  for (std::size_t position = 0; position < batch_.size(); ++position) {
    if (const Compiled& binary = binaries[position]) {
      target_context_->keep_binary(key_of(batch_[position]), *binary);
    } else {
      failures_.emplace(key_of(batch_[position]), binary.refusal());
    }
  }
  batch_.clear();
  if (kernel_cache_.warning()) {
    warn(*kernel_cache_.warning());
  }
}

std::vector<Compiled> Compilation::compile(std::span<const target::Source> sources) {
  request(sources);
  compile_requested();
  std::vector<Compiled> results;
  for (const target::Source& source : sources) {
    const std::string key = key_of(source);
    std::shared_ptr<target::Binary> binary = target_context_->find_binary(key);
    results.push_back(binary ? Compiled(std::move(binary)) : failures_.at(key));
  }
  return results;
}

TuningStore Compilation::store() {
  return TuningStore(tuning_folder(target_context_->cache_folder()),
                     [this](const std::string& message) { warn(message); });
}

void Compilation::keep_to_gaps() {
  gaps_.emplace([this] { poll(); });
}

void Compilation::poll() const {
  if (host_.poll) {
    host_.poll();
  }
}

void Compilation::warn(const std::string& message) {
  if (!warnings_.insert(message).second) {
    return;
  }
  progress_.erase();
  if (host_.warn) {
    host_.warn(message);
  } else {
    print_warning(message);
  }
}

}  // namespace rabbet::tune
