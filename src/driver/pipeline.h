// The whole compiler, from a graph to a plan.
#pragma once

#include <memory>

#include "driver/symbolic_schedule.h"
#include "ir/graph.h"
#include "rabbet/compile.h"
#include "runtime/plan.h"
#include "tune/region_tuner.h"

namespace rabbet::driver {

struct Planned {
  std::shared_ptr<const runtime::Plan> plan;
  bool provisional = false;  // it is not tuned, for lack of patience or during a capture
};

// The target is the compilation's, whatever the options say. Throws tune::KernelsMissing.
Planned make_plan(const ir::Graph& graph, const Signature& signature, const Options& options,
                  tune::Compilation& compilation, ScheduleCache& schedule_cache,
                  tune::Patience patience = tune::Patience::timing);

// A plan with Patience::checking for each signature, or why there is none. Their kernels compile
// as one batch.
std::vector<Refusable<Planned>> make_stand_ins(const ir::Graph& graph,
                                               std::span<const Signature> signatures,
                                               const Options& options,
                                               tune::Compilation& compilation,
                                               ScheduleCache& schedule_cache);

// The two halves of `make_plan`, for a caller that plans for many sizes at once. The first is the
// passes and the cutting into regions, and the second chooses how each region runs.
std::unique_ptr<const SymbolicSchedule> make_schedule(const ir::Graph& graph,
                                                      const Signature& signature,
                                                      const Options& options,
                                                      const tune::Compilation& compilation);
std::vector<std::shared_ptr<const tune::Decision>> decide(
    std::span<const fusion::Region* const> regions, const Options& options,
    tune::Compilation& compilation);

}  // namespace rabbet::driver
