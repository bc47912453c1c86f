#include "targets/cuda/loops/reductions.h"

#include <algorithm>
#include <cmath>
#include "support/size_trace.h"

namespace rabbet::cuda {
namespace {

constexpr int warp = 32;
constexpr int usual_threads = 256;
constexpr int most_threads = 1024;
constexpr int largest_cluster = 8;
constexpr int registers_per_multiprocessor = 65536;

// A size that varies is planned for as the next power of 8, so that few kernels serve all values.
std::int64_t planned(const Size& size) {
  std::int64_t bucket = 16;
  while (bucket < size) {
    bucket *= 8;
  }
  return size.varies() ? bucket : size.value();
}

// Chooses the sizes of teams. A team is the threads that reduce one group, or along rows the groups
// of one run.
class Planner {
 public:
  Planner(const ir::Kernel& kernel, const LoopFacts& facts, const Gpu& gpu)
      : program_(kernel.parts.front().program),
        gpu_(gpu),
        facts_(facts),
        along_rows_(program_.grouping->axis == ir::Axis::row),
        scans_(ir::has<ir::scalar::Scan>(program_)),
        sorts_(ir::has<ir::scalar::Argsort>(program_)),
        sweeps_(emit::sweep_count(program_)) {
    const Size& size = program_.grouping->size;
    const Size teams =
        along_rows_ ? ceil_div(program_.rows, size) * ceil_div(program_.columns, facts_.width)
                    : program_.rows * ceil_div(program_.columns, size);
    teams_ = program_.batch * teams;
    runs_ = along_rows_ ? size : ceil_div(size, facts_.width);
  }

  std::vector<LoopPlan> plans() const {
    if (sorts_) {
      return sorting_plans();
    }
    std::vector<LoopPlan> plans{streamed()};
    if (sweeps_ > 1 && !along_rows_) {
      const int carried = std::max(emit::carried_bytes(program_) * facts_.width / 4, 1);
      const int words = std::max(carried, facts_.fetched_words);
      for (const int budget : {24, 48}) {
        if (auto plan = held(std::clamp(budget / words, 1, facts_.width == 1 ? 32 : 8), words);
            plan && plan->name != plans.back().name) {
          plans.push_back(*std::move(plan));
        }
      }
    }
    return plans;
  }

  std::vector<std::int64_t> partial_blocks() const {
    const std::int64_t widest_team = along_rows_ ? usual_threads / 16 : usual_threads;
    const std::int64_t wanted = std::int64_t{most_threads} * gpu_.multiprocessors / widest_team;
    const std::int64_t pieces = wanted / planned(teams_);
    // Powers of 4, since a block's size is compiled into the kernel.
    std::int64_t block = widest_team * 4;
    while (block * 4 * pieces <= planned(runs_) && pieces > 1) {
      block *= 4;
    }
    if (sorts_ || pieces < 4 || block * 4 > runs_) {
      return {};
    }
    if (!along_rows_) {
      return {block * facts_.width};
    }
    // The kernel that finishes has as few groups as this one, so fewer pieces may suit it better.
    return block * 64 <= runs_ ? std::vector{block, block * 4} : std::vector{block};
  }

 private:
  // Scans and sorts go through the shared memory of one CTA.
  bool uses_clusters() const { return gpu_.has_clusters() && !scans_ && !sorts_; }

  // The entries that a team sorts. A row that varies has a kernel for each power of two.
  std::int64_t sorted_entries() const {
    return power_of_two_from(SizeTrace::upper_bound(program_.columns));
  }

  // More keys in each thread make fewer shuffles, and fewer keys make more threads.
  std::vector<LoopPlan> sorting_plans() const {
    const std::int64_t entries = sorted_entries();
    const std::int64_t planned_runs =
        divide_up(program_.columns.varies() ? entries : program_.columns.value(), facts_.width);
    const int carried = std::max(emit::carried_bytes(program_) * facts_.width / 4, 1);
    const int words = std::max(carried, facts_.fetched_words);
    const bool has_wide_keys = std::ranges::any_of(program_.instructions, [](const auto& step) {
      const auto* sort = step.template as<ir::scalar::Argsort>();
      return sort != nullptr && byte_size(sort->key) == 8;
    });
    std::vector<LoopPlan> plans;
    for (const std::int64_t keys : {2, 8, 16}) {
      const std::int64_t team = std::max<std::int64_t>(entries / keys, 1);
      // Shared memory has room for 4096 entries, or 2048 wide ones, and a spare for each thread.
      if (team > (has_wide_keys ? usual_threads : most_threads / 2) ||
          (entries <= keys / 2 && !plans.empty()) || (keys == 16 && has_wide_keys)) {
        continue;
      }
      const int each = static_cast<int>(divide_up(planned_runs, team));
      const bool is_held = each * words <= 48;
      LoopPlan plan = make_plan(fmt::format("sorting_{}", keys), static_cast<int>(team),
                                is_held ? each : 1, is_held);
      // A step between threads waits for a shuffle, and takes about twice one within a thread.
      const double steps = std::pow(std::log2(entries), 2) + std::pow(std::log2(team), 2);
      plan.round_trips = 2 + steps * static_cast<double>(keys + 2) / 400;
      plans.push_back(std::move(plan));
    }
    return plans;
  }

  // The team that gives every SM its fill of threads, if the groups allow.
  std::int64_t filling_team() const {
    const std::int64_t threads = std::int64_t{most_threads} * gpu_.multiprocessors;
    return power_of_two_from(threads / planned(teams_));
  }

  LoopPlan streamed() const {
    const std::int64_t runs = planned(runs_);
    const int unroll = std::max(facts_.fetched_words <= 8 ? 4 : 1, runs_in_flight(facts_));
    std::int64_t team = std::min(filling_team(), power_of_two_from(divide_up(runs, 2)));
    if (along_rows_) {
      // Neighbouring threads take neighbouring runs, enough of them to use whole sectors.
      const std::int64_t across = std::min<std::int64_t>(4, power_of_two_from(planned(teams_)));
      team = std::min(team, usual_threads / across);
    } else {
      // A later sweep finds the group in the cache only if few groups are open at once.
      const std::int64_t least = sweeps_ > 1 ? runs / 8 : std::min<std::int64_t>(runs / 2, warp);
      const int most = facts_.fetched_words <= 8 ? most_threads / 2 : usual_threads;
      team = std::min<std::int64_t>(std::max(team, power_of_two_from(least)), most);
    }
    const int in_flight = static_cast<int>(std::min<std::int64_t>(unroll, divide_up(runs, team)));
    LoopPlan plan = make_plan("streamed", static_cast<int>(team), in_flight, false);
    plan.traffic = 1 + 0.2 * (sweeps_ - 1);
    plan.round_trips =
        static_cast<double>(sweeps_ * divide_up(SizeTrace::peek(runs_), team * in_flight));
    return plan;
  }

  // Keeps the group in registers from sweep to sweep, at most `most_runs` runs in each thread.
  std::optional<LoopPlan> held(int most_runs, int words_per_run) const {
    const std::int64_t runs = planned(runs_);
    const std::int64_t spread = std::min({filling_team(), runs, std::int64_t{usual_threads}});
    const std::int64_t coalesced = std::min<std::int64_t>(runs, facts_.width == 1 ? warp : 8);
    const std::int64_t team =
        power_of_two_from(std::max({divide_up(runs, most_runs), spread, coalesced}));
    const int ctas = uses_clusters() ? largest_cluster : 2;
    if (team > std::int64_t{usual_threads} * ctas || words_per_run > 48) {
      return std::nullopt;
    }
    const int each = static_cast<int>(divide_up(runs, team));
    LoopPlan plan = make_plan(fmt::format("held_{}", each), static_cast<int>(team), each, true);
    const int registers = 48 + 2 * each * words_per_run;
    plan.use.resident_blocks =
        std::max(1, registers_per_multiprocessor / (registers * plan.use.shape.threads));
    plan.round_trips = 1 + 0.2 * sweeps_;
    return plan;
  }

  LoopPlan make_plan(const std::string& name, int team, int runs, bool is_held) const {
    const bool in_cluster = is_held && uses_clusters() && team > usual_threads;
    const int cluster = in_cluster ? team / usual_threads : 1;
    const int threads = along_rows_ ? usual_threads : std::max(team / cluster, usual_threads / 2);
    return {.name = (along_rows_ ? "columns_" : "rows_") + name,
            .use = {.name = "reduction",
                    .config = config_line("team", team) + config_line("runs", runs) +
                              config_flag("held", is_held) + config_flag("ragged", facts_.ragged) +
                              config_flag("in_step", scans_) +
                              (sorts_ ? config_line("keys", sorted_entries() / team) : ""),
                    .emit = {.width = facts_.width, .carry = is_held},
                    .shape = {.threads = threads, .cluster = cluster},
                    .blocks = cluster * ceil_div(teams_, threads * cluster / team)}};
  }

  const ir::Program& program_;
  const Gpu& gpu_;
  LoopFacts facts_;
  bool along_rows_;
  bool scans_, sorts_;
  int sweeps_;
  Size teams_;
  Size runs_;  // in a whole group
};

}  // namespace

std::vector<LoopPlan> plan_reductions(const ir::Kernel& kernel, const LoopFacts& facts,
                                      const Gpu& gpu) {
  return Planner(kernel, facts, gpu).plans();
}

std::vector<std::int64_t> loop_partial_blocks(const ir::Kernel& kernel, const Gpu& gpu) {
  if (!kernel.parts.front().program.grouping) {
    return {};
  }
  return Planner(kernel, describe_loop(kernel), gpu).partial_blocks();
}

}  // namespace rabbet::cuda
