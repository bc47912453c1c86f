#include "targets/cuda/loops/column_sums.h"

#include <algorithm>
#include <bit>

namespace rabbet::cuda {
namespace {

constexpr int warp = 32;
constexpr int registers_per_multiprocessor = 65536;
constexpr int working_registers = 24;

// The registers that a thread needs for each run that it holds.
int words_per_run(const ir::Program& program, const LoopFacts& facts) {
  int bytes = emit::carried_bytes(program);
  for (const ir::Instruction& instruction : program.instructions) {
    const auto* store = instruction.as<ir::scalar::Store>();
    bytes += store != nullptr && store->summed_rows > 0 ? byte_size(instruction.dtype) : 0;
  }
  return bytes * facts.width / 4 + facts.fetched_words;
}

LoopPlan plan_for(const ir::Program& program, const LoopFacts& facts, int most_threads, int ahead) {
  const std::int64_t rows = ir::summed_rows(program);
  const std::int64_t runs = divide_up(facts.runs_per_row.value(), most_threads);
  const std::int64_t needed = divide_up(facts.runs_per_row.value(), runs);
  const std::int64_t team =
      needed < warp ? power_of_two_from(needed) : divide_up(needed, warp) * warp;
  const auto fitting = static_cast<std::uint64_t>(std::min(most_threads / team, rows));
  const std::int64_t teams = std::max<std::int64_t>(std::bit_floor(fitting), divide_up(warp, team));
  const auto threads = static_cast<int>(teams * team);
  const std::int64_t registers = working_registers + runs * words_per_run(program, facts);
  return {
      .name = fmt::format("column_sums_{}{}", threads, ahead > 0 ? "_ahead" : ""),
      .use = {.name = "column_sums",
              .config = config_line("team", team) + config_line("runs", runs) +
                        config_flag("ragged", facts.ragged) + config_line("ahead", ahead),
              .emit = {.width = facts.width},
              .shape = {.threads = threads},
              .resident_blocks = 2 * threads * registers <= registers_per_multiprocessor ? 2 : 1,
              .blocks = ceil_div(program.rows, rows)},
      .round_trips = static_cast<double>(divide_up(rows, teams)) / (1 + ahead)};
}

}  // namespace

std::vector<LoopPlan> plan_column_sums(const ir::Kernel& kernel, const LoopFacts& facts) {
  std::vector<LoopPlan> plans;
  for (const int ahead : {0, 1}) {
    for (const int most_threads : {256, 512}) {
      LoopPlan plan = plan_for(kernel.parts.front().program, facts, most_threads, ahead);
      if (plans.empty() || plans.back().name != plan.name) {
        plans.push_back(std::move(plan));
      }
    }
  }
  return plans;
}

}  // namespace rabbet::cuda
