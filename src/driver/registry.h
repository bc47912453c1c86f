// The targets by name, and the target context that this process keeps for each.
#pragma once

#include <memory>
#include <string_view>

#include "rabbet/compile.h"
#include "tune/target_context.h"

namespace rabbet::driver {

// Throws Error with the known names unless `target` is one, with or without an architecture.
void check_target_name(std::string_view target);

// Returns the context that all graphs with the same target, device, threads and environment share.
std::shared_ptr<tune::TargetContext> target_context_for(const Options& options, int threads,
                                                        bool for_package = false);

// A target of its own, which knows no cache. `options.architecture` is taken from the name.
std::unique_ptr<target::Target> make_target(std::string_view target, target::TargetOptions options);

// Drops the shared contexts, so that later plans start from the cache on disk.
void forget_target_contexts();

}  // namespace rabbet::driver
