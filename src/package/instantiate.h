// Makes a plan for one set of sizes from a package's formulas, by arithmetic alone.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "package/contents.h"
#include "runtime/plan.h"

namespace rabbet::package {

// The value of each of a package's formulas at one set of sizes.
using Values = std::vector<std::int64_t>;

Values values_at(const Index& index, std::span<const std::int64_t> sizes);
std::vector<std::int64_t> values_of(std::span<const FormulaId> formulas, const Values& values);
bool all_hold(std::span<const FormulaId> conditions, const Values& values);

// Replaces each record that has just this field, an integer.
Description replace_records(Description description, std::string_view field,
                            const std::function<Description(std::int64_t)>& replacement);

struct Instance {
  // It is not loaded. Its inputs are the package's and then the weights, and its allocations are
  // the outputs.
  runtime::PlanParts plan;
  std::vector<std::vector<int>> kernels;  // of each launch
};

Instance instantiate(const Index& index, const Schedule& schedule,
                     const std::function<const Region&(int number)>& region, const Values& values);

}  // namespace rabbet::package
