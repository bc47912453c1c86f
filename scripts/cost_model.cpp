// Evaluates a cost model of the CUDA target under any constants, so that fit_cost_model.py fits the
// very code that ranks tilings.
//
//   rabbet_cost_model hopper|few_rows
//
// It answers each line of JSON on its standard input with one. The first is a list of programs in
// IR text, and gets the model's constants and each tiling that can run a program as one kernel on
// an H100. Every later line is a list of values for the constants, and gets each tiling's estimate.
#include <array>
#include <bit>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "fusion/region.h"
#include "fusion/split.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "passes/specialize.h"
#include "target/target.h"
#include "targets/cuda/few_rows/estimate.h"
#include "targets/cuda/hopper/estimate.h"

namespace rabbet::cuda {
namespace {

using Json = nlohmann::ordered_json;

template <class Costs>
struct Estimator {
  std::string tiling;
  std::function<double(const Costs&)> microseconds;
};

// Null unless the whole program fuses into one kernel with a product.
target::KernelPtr fused_kernel(const std::string& program) {
  const fusion::Schedule schedule =
      fusion::form_regions(passes::run_pipeline(passes::specialize(ir::from_text(program), {})));
  if (schedule.steps.size() != 1) {
    return nullptr;
  }
  const auto split =
      fusion::split_region(std::get<fusion::RegionStep>(schedule.steps[0]).region, {});
  if (!split || split->kernels.size() != 1 || !split->kernels[0].kernel.product) {
    return nullptr;
  }
  return std::make_shared<const ir::Kernel>(split->kernels[0].kernel);
}

std::vector<Estimator<hopper::Costs>> hopper_estimators(const target::KernelPtr& kernel,
                                                        const Gpu& gpu) {
  std::vector<Estimator<hopper::Costs>> estimators;
  const auto demands = hopper::find_demands(*kernel);
  if (!demands) {
    return estimators;
  }
  for (const hopper::Tiling& listed : hopper::catalogue()) {
    const hopper::Tiling tiling = hopper::spread_over_groups(*kernel, *demands, listed);
    if (const auto plan = hopper::best_plan(*kernel, *demands, tiling, gpu)) {
      estimators.push_back({hopper::tiling_name(tiling), [=](const hopper::Costs& costs) {
                              return estimate_microseconds(*kernel, *demands, *plan, gpu, costs);
                            }});
    }
  }
  return estimators;
}

std::vector<Estimator<FewRowsCosts>> few_rows_estimators(const target::KernelPtr& kernel,
                                                         const Gpu& gpu) {
  std::vector<Estimator<FewRowsCosts>> estimators;
  const auto problem = few_rows_problem(*kernel);
  if (!problem) {
    return estimators;
  }
  if (const auto plans = few_rows_plans(*kernel, *problem, gpu)) {
    for (const FewRowsPlan& plan : *plans) {
      estimators.push_back({plan.name(), [=](const FewRowsCosts& costs) {
                              return estimate_microseconds(*kernel, *problem, plan, gpu, costs);
                            }});
    }
  }
  return estimators;
}

Json name_constants(const char* names, const std::vector<double>& values) {
  Json constants;
  std::istringstream list(names);
  std::string name;
  for (const double value : values) {
    std::getline(list >> std::ws, name, ',');
    constants[name] = value;
  }
  return constants;
}

template <class Costs>
void serve(std::vector<Estimator<Costs>> (*estimators_of)(const target::KernelPtr&, const Gpu&)) {
  std::string line;
  std::getline(std::cin, line);
  const std::vector<std::string> programs = Json::parse(line);
  std::vector<Estimator<Costs>> estimators;
  Json tilings = Json::array();
  for (std::size_t number = 0; number < programs.size(); ++number) {
    if (const target::KernelPtr kernel = fused_kernel(programs[number])) {
      for (const Estimator<Costs>& estimator : estimators_of(kernel, typical_gpu("sm_90a"))) {
        tilings.push_back({{"program", number}, {"name", estimator.tiling}});
        estimators.push_back(estimator);
      }
    }
  }
  const Json constants = Costs{}.visit_fields(
      [](const char* names, auto... values) { return name_constants(names, {values...}); });
  std::cout << Json{{"constants", constants}, {"tilings", tilings}} << std::endl;

  while (std::getline(std::cin, line)) {
    // Every field of a Costs is a double.
    using Values = std::array<double, sizeof(Costs) / sizeof(double)>;
    const auto costs = std::bit_cast<Costs>(Json::parse(line).get<Values>());
    std::vector<double> estimates;
    for (const Estimator<Costs>& estimator : estimators) {
      estimates.push_back(estimator.microseconds(costs));
    }
    std::cout << Json(estimates) << std::endl;
  }
}

}  // namespace
}  // namespace rabbet::cuda

int main(int count, char** arguments) {
  const std::string model = count == 2 ? arguments[1] : "";
  try {
    if (model == "hopper") {
      rabbet::cuda::serve(rabbet::cuda::hopper_estimators);
    } else if (model == "few_rows") {
      rabbet::cuda::serve(rabbet::cuda::few_rows_estimators);
    } else {
      std::cerr << "usage: rabbet_cost_model hopper|few_rows\n";
      return 2;
    }
  } catch (const std::exception& error) {
    std::cerr << "rabbet_cost_model: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
