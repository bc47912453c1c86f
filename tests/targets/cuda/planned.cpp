#include "targets/cuda/planned.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "passes/pipeline.h"
#include "passes/specialize.h"
#include "runtime/kernel_cache.h"
#include "support/fail.h"
#include "targets/cuda/compiler.h"
#include "targets/cuda/cuda_target.h"

namespace rabbet::cuda::testing {
namespace {

std::vector<target::Source> sources_of(const target::Choice& choice) {
  std::vector<target::Source> sources;
  for (const target::ChoiceStep& step : choice.steps) {
    const target::Generated generated = step.candidate.generate();
    sources.insert(sources.end(), generated.sources.begin(), generated.sources.end());
  }
  return sources;
}

}  // namespace

Planned::Planned(const Graph& graph, const std::string& architecture,
                 const std::vector<ir::Form>& forms)
    : target_(make_target({.architecture = architecture})) {
  const fusion::Schedule schedule = fusion::form_regions(
      passes::run_pipeline(passes::specialize(graph.ir(), graph.example_sizes())), false, forms);
  expect(schedule.steps.size() == 1, "the graph forms one region");
  const fusion::Region& region = std::get<fusion::RegionStep>(schedule.steps.front()).region;
  choices_ = target::list_choices(region, *target_).choices;
}

const target::Choice& Planned::choice(const std::string& name_part) const {
  std::string names;
  for (const target::Choice& choice : choices_) {
    if (choice.name.find(name_part) != std::string::npos) {
      return choice;
    }
    names += " " + choice.name;
  }
  fail("no choice is named like \"{}\" among{}", name_part, names);
}

std::string Planned::source(const std::string& name_part) const {
  std::string text;
  for (const target::Source& source : sources_of(choice(name_part))) {
    text += source.text;
  }
  return text;
}

std::vector<std::shared_ptr<Cubin>> Planned::compile(const std::string& name_part) const {
  runtime::KernelCache cache(
      fmt::format("{}/rabbet-test-kernels-{}", ::testing::TempDir(), geteuid()));
  std::vector<std::shared_ptr<Cubin>> cubins;
  for (const auto& binary : target_->compile(sources_of(choice(name_part)), cache, [] {})) {
    if (!binary) {
      fail("{}", binary.refusal().reason);
    }
    cubins.push_back(std::dynamic_pointer_cast<Cubin>(*binary));
  }
  return cubins;
}

bool has_nvrtc() {
  try {
    return !Compiler("sm_80", {{toolkit_folder}}).version().empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace rabbet::cuda::testing
