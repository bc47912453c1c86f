#include "tune/tuner.h"

#include <algorithm>

#include "ir/text.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace rabbet::tune {

std::string region_key(const fusion::Region& region) {
  std::string spec = std::to_string(region.graph.node_count());
  for (const int alignment : region.output_alignments) {
    spec += ' ' + std::to_string(alignment);
  }
  for (const auto& [output, input] : region.overwrites) {
    spec += fmt::format(" {} over {}", output, input);
  }
  return content_hash({ir::to_text(region.graph, ir::TextMode::key), spec});
}

Tuner::Tuner(std::span<const fusion::Region* const> regions, const Settings& settings,
             Compilation& compilation)
    : compilation_(compilation) {
  for (const fusion::Region* region : regions) {
    std::string key = fmt::format("{} {} {}", region_key(*region), static_cast<int>(settings.tune),
                                  static_cast<int>(settings.preference));
    if (!decisions_.emplace_back(compilation.target_context().decisions().find(key))) {
      undecided_.try_emplace(decisions_.size() - 1, *region, std::move(key), settings, compilation);
    }
  }
}

// How many own products each region may try, so that a core compiles about two in all.
int Tuner::breadth() const {
  const auto regions = std::ranges::count_if(
      undecided_, [](const auto& entry) { return entry.second.tuner.wants_product_kernels(); });
  const auto kernels = static_cast<int>(2 * usable_cores());
  return std::clamp(kernels / std::max(static_cast<int>(regions), 1), 2, 10);
}

std::vector<ir::Graph> Tuner::start_round() {
  std::vector<ir::Graph> graphs;
  std::map<std::string, std::size_t> numbers;
  const int own_products = breadth();
  for (auto& [position, region] : undecided_) {
    region.plans.clear();
    for (ir::Graph& graph : region.tuner.start_round(own_products)) {
      const auto [number, is_new] =
          numbers.try_emplace(ir::to_text(graph, ir::TextMode::key), graphs.size());
      if (is_new) {
        graphs.push_back(std::move(graph));
      }
      region.plans.push_back(number->second);
    }
  }
  return graphs;
}

void Tuner::finish_round(std::span<const CheckPlan> plans) {
  int turn = 0;
  for (auto& [position, region] : undecided_) {
    std::vector<CheckPlan> own_plans;
    for (const std::size_t number : region.plans) {
      own_plans.push_back(plans[number]);
    }
    ++turn;
    if (!own_plans.empty()) {
      compilation_.compile_requested();
      compilation_.progress().set_activity(
          fmt::format("tuning region {} of {}", turn, undecided_.size()));
    }
    const std::shared_ptr<const Decision> decision = region.tuner.finish_round(own_plans);
    if (decision && !decision->provisional && !decision->may_improve) {
      compilation_.target_context().decisions().insert(region.key, decision);
    }
    decisions_[position] = decision;
  }
  std::erase_if(undecided_, [&](const auto& entry) { return decisions_[entry.first] != nullptr; });
}

}  // namespace rabbet::tune
