// What the making of one plan shares: the host, the batch of kernels to compile, the caches, the
// progress line, and the count of its work.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "rabbet/compile.h"
#include "runtime/kernel_cache.h"
#include "tune/gaps.h"
#include "tune/progress.h"
#include "tune/store.h"
#include "tune/target_context.h"

namespace rabbet::tune {

using Compiled = Refusable<std::shared_ptr<target::Binary>>;

class Compilation {
 public:
  // Without a `terminal`, progress shows on the standard error stream if that is one.
  Compilation(std::shared_ptr<TargetContext> target_context, const Host& host,
              Terminal terminal = nullptr);

  TargetContext& target_context() const { return *target_context_; }
  const Host& host() const { return host_; }
  // Null if the target has none. It keeps the target context alive.
  std::shared_ptr<const runtime::Device> device() const;

  // Whether the sources need no compiler, besides those that are in a batch already.
  bool has_kernels(std::span<const target::Source> sources) const;
  // Adds sources to the next batch, except those that have compiled, or have failed for this plan.
  void request(std::span<const target::Source> sources);
  // Compiles the batch in parallel.
  void compile_requested();
  // Requests the sources and compiles the batch. Gives one result for each source.
  std::vector<Compiled> compile(std::span<const target::Source> sources);

  TuningStore store();

  // These two may throw whatever the host throws.
  void poll() const;
  void warn(const std::string& message);  // once for each message

  // For work in the background: its trials then wait for gaps between calls.
  void keep_to_gaps();
  Gaps* gaps() { return gaps_ ? &*gaps_ : nullptr; }

  Progress& progress() { return progress_; }
  void count_measured(int choices) { choices_measured_ += choices; }
  int choices_measured() const { return choices_measured_; }
  int kernels_compiled() const { return kernel_cache_.kernels_compiled(); }

 private:
  std::shared_ptr<TargetContext> target_context_;
  const Host& host_;
  runtime::KernelCache kernel_cache_;
  Progress progress_;
  std::optional<Gaps> gaps_;
  std::vector<target::Source> batch_;
  std::set<std::string> requested_;          // the keys of all sources that have joined a batch
  std::map<std::string, Refused> failures_;  // by key
  std::set<std::string> warnings_;
  int choices_measured_ = 0;
};

}  // namespace rabbet::tune
