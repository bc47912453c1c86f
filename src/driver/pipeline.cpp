#include "driver/pipeline.h"

#include <algorithm>
#include <optional>

#include "driver/assemble.h"
#include "driver/describe.h"
#include "support/fail.h"
#include "support/log.h"
#include "tune/tuner.h"

namespace rabbet::driver {
namespace {

void forbid_calls(const ir::Graph& graph) {
  for (const ir::Node& node : graph.nodes()) {
    if (const auto* call = node.as<ir::Call>(); call != nullptr && !call->control_flow) {
      fail("strict is set, but {} is left to the host: {}", call->name, call->reason);
    }
  }
}

tune::Preference preference_of(Choices choices) {
  if (choices == Choices::all) {
    return tune::Preference::any;
  }
  return choices == Choices::templates ? tune::Preference::templates : tune::Preference::library;
}

std::vector<const fusion::Region*> distinct_regions(const Scheduled& scheduled) {
  const std::vector<int>& region_of_step = scheduled.symbolic->region_of_step();
  std::vector<const fusion::Region*> regions;
  for (std::size_t step = 0; step < region_of_step.size(); ++step) {
    if (region_of_step[step] == std::ssize(regions)) {
      regions.push_back(&std::get<fusion::RegionStep>(scheduled.schedule.steps[step]).region);
    }
  }
  return regions;
}

// Refuses if `work` meets a bug or throws a Failure. Whatever the host throws passes through.
template <class Failure = tune::NoChoiceLeft, class Work>
auto unless_it_fails(const Work& work) -> Refusable<decltype(work())> {
  try {
    return work();
  } catch (const InternalError& error) {
    return Refused{error.what()};
  } catch (const Failure& error) {
    return Refused{error.what()};
  }
}

// What the pipeline is asked for.
struct Request {
  passes::PassOptions passes;
  tune::Settings tuning;
  bool strict = false;
  std::int64_t own_allocation_bytes = 0;
};

// For the graphs that the tuner checks choices with: nothing is measured or fused with a product.
constexpr Request plain_request{{.sibling_limit = 1}, {Tune::off, tune::Preference::unfused}};

// Only our own products have operand programs and chains, so a request for the library's has none.
std::vector<ir::Form> forms_for(const Request& request, const tune::Compilation& compilation) {
  const tune::Preference preference = request.tuning.preference;
  if (preference == tune::Preference::unfused) {
    return {};
  }
  std::vector<ir::Form> forms = target::usable_forms(compilation.target_context().target());
  if (preference == tune::Preference::library) {
    std::erase_if(forms, [](ir::Form form) {
      return form != ir::Form::loop_parts && form != ir::Form::column_sums;
    });
  }
  return forms;
}

passes::PassOptions passes_for(const Request& request, const tune::Compilation& compilation) {
  passes::PassOptions options = request.passes;
  options.wide_block_masks = compilation.target_context().target().runs_wide_softmax();
  return options;
}

Request request_for(const Options& options, tune::Patience patience = tune::Patience::timing) {
  return {{.sibling_limit = options.sibling_limit, .chunked_columns = options.chunked_columns},
          {options.tune, preference_of(options.choices), patience},
          options.strict,
          options.own_allocation_bytes};
}

class Pipeline;

// The tuner's rounds, with a pipeline for each graph that it checks choices with.
class Rounds {
 public:
  // Lists the choices, and emits those that are worth compiling.
  Rounds(std::span<const fusion::Region* const> regions, const tune::Settings& settings,
         tune::Compilation& compilation)
      : compilation_(compilation), tuner_(regions, settings, compilation) {
    start_round();
  }

  // Compiles, checks and measures.
  std::vector<std::shared_ptr<const tune::Decision>> finish() {
    while (!tuner_.is_done()) {
      tuner_.finish_round(finish_checks());
      start_round();
    }
    return tuner_.decisions();
  }

 private:
  void start_round();
  std::vector<tune::CheckPlan> finish_checks();

  tune::Compilation& compilation_;
  tune::Tuner tuner_;
  std::vector<Refusable<std::shared_ptr<Pipeline>>> checks_;  // of the present round
};

// One graph on its way to a plan. The work stops where kernels are needed and goes on in `finish`,
// so that the graph's kernels and those of the graphs that check them compile as one batch.
class Pipeline {
 public:
  Pipeline(const ir::Graph& source, const Signature& signature, const Request& request,
           ScheduleCache& schedule_cache, tune::Compilation& compilation)
      // Runs the passes and forms the regions.
      : compilation_(compilation),
        own_allocation_bytes_(request.own_allocation_bytes),
        scheduled_(schedule_cache.schedule(source, signature, passes_for(request, compilation),
                                           forms_for(request, compilation))) {
    if (request.strict) {
      forbid_calls(scheduled_.symbolic->graph());
    }
    rounds_.emplace(distinct_regions(scheduled_), request.tuning, compilation);
  }

  Planned finish() {
    const SymbolicSchedule& symbolic = *scheduled_.symbolic;
    const Solution solution{symbolic.graph(), scheduled_.schedule, rounds_->finish(),
                            symbolic.region_of_step()};

    // Plans the memory and writes the report.
    runtime::PlanParts parts = assemble(solution, own_allocation_bytes_);
    parts.device = compilation_.device();
    Report& report = parts.report = describe(solution, symbolic.whole_schedule());
    report.arena_bytes = parts.data.arena_bytes;
    report.kernels_compiled = compilation_.kernels_compiled();
    report.choices_measured = compilation_.choices_measured();
    report.planning_seconds = compilation_.progress().seconds();
    symbolic.dump().write(solution);
    symbolic.dump().write(report);
    symbolic.dump().write(parts.data);
    return {std::make_shared<runtime::Plan>(std::move(parts)),
            std::ranges::any_of(solution.decisions, &tune::Decision::provisional)};
  }

 private:
  tune::Compilation& compilation_;
  std::int64_t own_allocation_bytes_;
  Scheduled scheduled_;
  std::optional<Rounds> rounds_;
};

// A graph for checking that cannot be planned leaves only its own region untuned.
void Rounds::start_round() {
  checks_.clear();
  if (tuner_.is_done()) {
    return;
  }
  ScheduleCache undumped(false);
  for (const ir::Graph& graph : tuner_.start_round()) {
    checks_.push_back(unless_it_fails([&] {
      return std::make_shared<Pipeline>(graph, Signature(), plain_request, undumped, compilation_);
    }));
  }
}

std::vector<tune::CheckPlan> Rounds::finish_checks() {
  std::vector<tune::CheckPlan> plans;
  for (Refusable<std::shared_ptr<Pipeline>>& check : checks_) {
    plans.push_back(check ? unless_it_fails([&] { return (*check)->finish().plan; })
                          : check.refusal());
  }
  return plans;
}

}  // namespace

Planned make_plan(const ir::Graph& source, const Signature& signature, const Options& options,
                  tune::Compilation& compilation, ScheduleCache& schedule_cache,
                  tune::Patience patience) {
  const std::shared_ptr<const runtime::Device> device = compilation.device();
  const std::shared_ptr<void> active = device ? device->activate() : nullptr;
  Planned planned =
      Pipeline(source, signature, request_for(options, patience), schedule_cache, compilation)
          .finish();
  log_message("planned {} nodes in {:.1f} ms: {} kernels compiled, {} choices measured{}",
              source.node_count(), 1000 * compilation.progress().seconds(),
              compilation.kernels_compiled(), compilation.choices_measured(),
              planned.provisional ? "; not tuned yet" : "");
  return planned;
}

std::vector<Refusable<Planned>> make_stand_ins(const ir::Graph& source,
                                               std::span<const Signature> signatures,
                                               const Options& options,
                                               tune::Compilation& compilation,
                                               ScheduleCache& schedule_cache) {
  const std::shared_ptr<const runtime::Device> device = compilation.device();
  const std::shared_ptr<void> active = device ? device->activate() : nullptr;
  const Request request = request_for(options, tune::Patience::checking);
  std::vector<Refusable<std::shared_ptr<Pipeline>>> pipelines;
  for (const Signature& signature : signatures) {
    pipelines.push_back(unless_it_fails<Error>([&] {
      return std::make_shared<Pipeline>(source, signature, request, schedule_cache, compilation);
    }));
  }
  std::vector<Refusable<Planned>> plans;
  for (Refusable<std::shared_ptr<Pipeline>>& pipeline : pipelines) {
    plans.push_back(pipeline ? unless_it_fails<Error>([&] { return (*pipeline)->finish(); })
                             : pipeline.refusal());
  }
  log_message("made {} stand-ins in {:.1f} ms: {} kernels compiled", plans.size(),
              1000 * compilation.progress().seconds(), compilation.kernels_compiled());
  return plans;
}

std::unique_ptr<const SymbolicSchedule> make_schedule(const ir::Graph& source,
                                                      const Signature& signature,
                                                      const Options& options,
                                                      const tune::Compilation& compilation) {
  const Request request = request_for(options);
  return std::make_unique<SymbolicSchedule>(source, signature, passes_for(request, compilation),
                                            forms_for(request, compilation));
}

std::vector<std::shared_ptr<const tune::Decision>> decide(
    std::span<const fusion::Region* const> regions, const Options& options,
    tune::Compilation& compilation) {
  const std::shared_ptr<const runtime::Device> device = compilation.device();
  const std::shared_ptr<void> active = device ? device->activate() : nullptr;
  return Rounds(regions, request_for(options).tuning, compilation).finish();
}

}  // namespace rabbet::driver
