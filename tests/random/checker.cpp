#include "random/checker.h"

#include <algorithm>
#include <map>

#include "driver/assemble.h"
#include "driver/registry.h"
#include "fusion/verify.h"
#include "ir/verify_kernel.h"
#include "passes/pipeline.h"
#include "random/expectation.h"
#include "random/guarded_run.h"
#include "random/input_data.h"
#include "support/contains.h"
#include "support/fail.h"
#include "target/choice.h"
#include "tune/compilation.h"

namespace rabbet::random {
namespace {

// One way to run a region, on its way from a choice to launches.
struct Way {
  std::shared_ptr<tune::Decision> decision = std::make_shared<tune::Decision>();
  std::vector<target::Generated> generated;
};

// With a limit, `turn` decides which of a family's choices are taken, so that all come up in time.
std::vector<Way> ways_to_run(const fusion::Region& region, const target::Target& target,
                             int per_family, std::size_t turn) {
  std::map<std::string, std::vector<target::Choice>> families;
  for (target::Choice& choice : target::list_choices(region, target).choices) {
    if (choice.rejected.empty()) {
      families[choice.family].push_back(std::move(choice));
    }
  }
  std::vector<Way> ways;
  for (auto& [name, choices] : families) {
    const std::size_t count =
        per_family > 0 ? std::min<std::size_t>(per_family, choices.size()) : choices.size();
    for (std::size_t i = 0; i < count; ++i) {
      Way& way = ways.emplace_back();
      way.decision->choice = std::move(choices[(turn + i) % choices.size()]);
      for (const target::ChoiceStep& step : way.decision->choice.steps) {
        ir::verify(*step.kernel);
        way.generated.push_back(step.candidate.generate());
      }
    }
  }
  return ways;
}

void compile_all(const std::vector<std::vector<Way>>& regions, tune::Compilation& compilation) {
  std::vector<target::Source> sources;
  for (const std::vector<Way>& ways : regions) {
    for (const Way& way : ways) {
      for (const target::Generated& generated : way.generated) {
        sources.insert(sources.end(), generated.sources.begin(), generated.sources.end());
      }
    }
  }
  const std::vector<tune::Compiled> binaries = compilation.compile(sources);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!binaries[i]) {
      fail("{} does not compile: {}", sources[i].entry, binaries[i].refusal().reason);
    }
  }
}

void bind(const Way& way, tune::Compilation& compilation) {
  way.decision->launches.clear();
  way.decision->generated = way.generated;
  for (const target::Generated& generated : way.generated) {
    std::vector<std::shared_ptr<target::Binary>> binaries;
    for (const tune::Compiled& binary : compilation.compile(generated.sources)) {
      binaries.push_back(*binary);
    }
    way.decision->launches.push_back(
        compilation.target_context().target().load(generated.launch, binaries));
  }
}

// Round r runs the whole program, with each region's r-th way, counted round and round.
void run_rounds(const ir::Graph& source, const ir::Graph& graph, const fusion::Schedule& schedule,
                const std::vector<std::vector<Way>>& regions, tune::Compilation& compilation) {
  const std::vector<interpreter::Tensor> inputs = input_data(source);
  const Expectation expectation(source, inputs);
  const std::shared_ptr<void> active = compilation.device()->activate();
  std::size_t rounds = 1;
  for (const std::vector<Way>& ways : regions) {
    rounds = std::max(rounds, ways.size());
  }
  for (std::size_t round = 0; round < rounds; ++round) {
    driver::Solution solution{graph, schedule};
    std::string names;
    for (const std::vector<Way>& ways : regions) {
      const Way& way = ways[round % ways.size()];
      bind(way, compilation);
      solution.decision_of_step.push_back(static_cast<int>(solution.decisions.size()));
      solution.decisions.push_back(way.decision);
      names += (names.empty() ? "" : ", ") + way.decision->choice.name;
    }
    runtime::PlanParts parts = driver::assemble(solution);
    verify(parts.data);
    parts.device = compilation.device();
    parts.report.steps.resize(parts.data.steps.size());
    const runtime::Plan plan(std::move(parts));
    try {
      expectation.check(
          run_guarded(plan, source, inputs, *compilation.device(), compilation.host().threads));
    } catch (const Error& error) {
      fail("with {}: {}", names, error.what());
    }
  }
}

}  // namespace

Checker::Checker(CheckOptions options)
    : options_(std::move(options)),
      target_context_(driver::target_context_for({.target = options_.target}, options_.threads)) {}

std::vector<ir::Form> Checker::forms() const {
  return target::usable_forms(target_context_->target());
}

Verdict Checker::check(const ir::Graph& graph) const {
  Verdict verdict;
  try {
    check_choices(graph, verdict);
  } catch (const std::exception& error) {
    verdict.failure = error.what();
  }
  return verdict;
}

void Checker::check_choices(const ir::Graph& source, Verdict& verdict) const {
  const passes::PassOptions options{
      .block_masks = contains(forms(), ir::Form::online_softmax),
      .wide_block_masks = target_context_->target().runs_wide_softmax(),
      .side_products = contains(forms(), ir::Form::side_products),
      .column_sums = contains(forms(), ir::Form::column_sums)};
  const ir::Graph graph = passes::run_pipeline(source, options);
  const fusion::Partition tasks = fusion::partition_graph(graph, false, forms());
  fusion::verify(tasks);
  const fusion::Schedule schedule = fusion::extract_regions(tasks);
  fusion::verify(schedule, graph);
  std::vector<std::vector<Way>> regions;
  for (const auto& step : schedule.steps) {
    regions.push_back(ways_to_run(std::get<fusion::RegionStep>(step).region,
                                  target_context_->target(), options_.per_family,
                                  source.node_count()));
    for (const Way& way : regions.back()) {
      ++verdict.choices;
      for (const target::ChoiceStep& launch : way.decision->choice.steps) {
        const std::vector<ir::Form> forms = ir::forms_of(*launch.kernel);
        verdict.forms.insert(forms.begin(), forms.end());
      }
      verdict.has_template_step |= way.decision->choice.kind == target::StepKind::own_product;
    }
  }

  const Host host{.threads = options_.threads};
  tune::Compilation compilation(target_context_, host);
  if (options_.depth >= Depth::compile) {
    compile_all(regions, compilation);
  }
  if (options_.depth == Depth::run) {
    run_rounds(source, graph, schedule, regions, compilation);
  }
}

}  // namespace rabbet::random
