#include "driver/pipeline.h"

#include <algorithm>
#include <unordered_map>

#include "driver/assemble.h"
#include "driver/describe.h"
#include "driver/dump.h"
#include "ir/verify.h"
#include "passes/pipeline.h"
#include "passes/specialize.h"
#include "support/fail.h"
#include "support/log.h"
#include "tune/tuner.h"

namespace rabbet::driver {
namespace {

ir::Graph run_passes(ir::Graph graph, const passes::PassOptions& options, Dump& dump) {
  for (const passes::Pass& pass : passes::pipeline()) {
    graph = pass.run(std::move(graph), options);
    try {
      ir::verify(graph);
    } catch (const Error& error) {
      internal_error("after {}: {}", pass.name, error.what());
    }
    dump.write(pass.name, graph);
  }
  return graph;
}

void forbid_calls(const ir::Graph& graph) {
  for (const ir::Node& node : graph.nodes()) {
    if (const auto* call = node.as<ir::Call>()) {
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

struct DistinctRegions {
  std::vector<tune::KeyedRegion> regions;  // in the order in which they first appear
  std::vector<int> region_of_step;         // -1 for a call
};

DistinctRegions distinct_regions(const fusion::Schedule& schedule) {
  DistinctRegions distinct;
  std::unordered_map<std::string, int> numbers;
  for (const auto& step : schedule.steps) {
    const auto* region = std::get_if<fusion::RegionStep>(&step);
    if (region == nullptr) {
      distinct.region_of_step.push_back(-1);
      continue;
    }
    const auto [entry, is_new] =
        numbers.try_emplace(tune::region_key(region->region), static_cast<int>(numbers.size()));
    if (is_new) {
      distinct.regions.push_back({&region->region, entry->first});
    }
    distinct.region_of_step.push_back(entry->second);
  }
  return distinct;
}

// The same steps as `make_plan`, for the graphs that the tuner checks choices with.
class PlainPlanner final : public tune::ReferencePlanner {
 public:
  explicit PlainPlanner(tune::Compilation& compilation) : compilation_(compilation) {}

  std::vector<target::Source> sources(const ir::Graph& source) const override {
    const fusion::Schedule schedule = fusion::form_regions(simplified(source));
    return tune::sources_by_estimate(distinct_regions(schedule).regions, settings.preference,
                                     compilation_);
  }

  std::shared_ptr<const runtime::Plan> plan(const ir::Graph& source) const override {
    const ir::Graph graph = simplified(source);
    const fusion::Schedule schedule = fusion::form_regions(graph);
    const DistinctRegions distinct = distinct_regions(schedule);
    runtime::PlanParts parts =
        assemble({graph, schedule, tune::decide(distinct.regions, settings, *this, compilation_),
                  distinct.region_of_step});
    parts.device = compilation_.device();
    return std::make_shared<runtime::Plan>(std::move(parts));
  }

 private:
  static constexpr tune::Settings settings{Tune::off, tune::Preference::unfused};

  static ir::Graph simplified(const ir::Graph& graph) {
    return passes::run_pipeline(graph, {.sibling_limit = 1});
  }

  tune::Compilation& compilation_;
};

}  // namespace

Planned make_plan(const ir::Graph& source, const Signature& signature, const Options& options,
                  tune::Compilation& compilation) {
  ir::Graph graph = passes::specialize(source, signature.sizes, signature.alignments);
  Dump dump(graph);
  graph = run_passes(std::move(graph), {.sibling_limit = options.sibling_limit}, dump);
  if (options.strict) {
    forbid_calls(graph);
  }

  const fusion::Schedule schedule = fusion::form_regions(graph, signature.inputs_overlap);
  DistinctRegions distinct = distinct_regions(schedule);

  // Lists the choices, compiles and tunes.
  const tune::Settings settings{options.tune, preference_of(options.choices)};
  const Solution solution{
      graph, schedule,
      tune::decide(distinct.regions, settings, PlainPlanner(compilation), compilation),
      std::move(distinct.region_of_step)};

  runtime::PlanParts parts = assemble(solution);
  parts.device = compilation.device();

  Report& report = parts.report = describe(solution);
  report.arena_bytes = parts.arena_bytes;
  report.kernels_compiled = compilation.kernels_compiled();
  report.choices_measured = compilation.choices_measured();
  report.planning_seconds = compilation.progress().seconds();
  dump.write(report);
  log_message("planned {} nodes as {} steps in {:.1f} ms: {} kernels compiled, {} choices measured",
              source.node_count(), report.steps.size(), 1000 * report.planning_seconds,
              report.kernels_compiled, report.choices_measured);

  return {std::make_shared<runtime::Plan>(std::move(parts)),
          std::ranges::any_of(solution.decisions, &tune::Decision::provisional)};
}

}  // namespace rabbet::driver
