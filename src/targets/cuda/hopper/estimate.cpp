#include "targets/cuda/hopper/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace rabbet::cuda::hopper {
namespace {

// Times are in cycles of one multiprocessor.
constexpr double flops_per_cycle = 4096;
constexpr double sustained_share = 0.9;    // of the peak, that a good large product reaches
constexpr double l2_bytes_per_cycle = 42;  // for each multiprocessor, when all of them ask
constexpr double port_bytes_per_cycle = 64;
constexpr double store_bytes_per_cycle = 24;
constexpr double load_latency = 1500;
constexpr double tile_overhead = 400;
constexpr double exchange_latency = 1200;
constexpr double cycles_per_instruction = 1.5;  // of a warp that has its scheduler to itself
constexpr int working_registers = 36;
constexpr int multiprocessors_in_unit = 16;  // a cluster lies within one such unit

// Of those that the model cannot tell apart, the first is taken.
constexpr std::array<Rings, 10> ring_options{{
    {64, 2, 2},
    {64, 4, 2},
    {64, 1, 2},
    {64, 2, 1},
    {64, 1, 1},
    {32, 4, 4},
    {32, 2, 2},
    {32, 2, 1},
    {32, 1, 2},
    {32, 1, 1},
}};

int resident_clusters(const Tiling& tiling, const Gpu& gpu) {
  const int cluster = tiling.cluster();
  const int units = std::max(gpu.multiprocessors / multiprocessors_in_unit, 1);
  return cluster <= 2 ? gpu.multiprocessors / cluster : multiprocessors_in_unit / cluster * units;
}

// `busy` is the share of the multiprocessors that have work.
double step_cycles(const Plan& plan, double busy) {
  const Tiling& tiling = plan.tiling;
  // A narrow instruction waits for shared memory, since it reads as much of the left operand.
  const double multiply = 2.0 * tiling.rows * step_depth *
                          std::max(tiling.columns, tiling.columns / 2 + 64) / flops_per_cycle;
  const double fetched =
      line_bytes * (1.0 * tiling.rows / (plan.multicasts_left ? tiling.cluster_columns : 1) +
                    1.0 * tiling.columns / (plan.multicasts_right ? tiling.cluster_rows : 1));
  const double fetch = fetched / std::min(l2_bytes_per_cycle / busy, port_bytes_per_cycle);
  const double latency = load_latency / (plan.memory.stages - 1);
  const auto soft = [](double cycles) { return std::pow(cycles, 6); };
  return std::pow(soft(multiply) + soft(fetch) + soft(latency), 1.0 / 6);
}

bool spills(const PartDemand& demand, const PartPlan& part, const Plan& plan) {
  const int carried = std::max(demand.carried_words - part.members, 0) * part.span / 2;
  const int loaded = demand.chunked_load_bytes() * plan.rings.chunk / 8;
  return plan.tiling.accumulators() + carried + loaded + working_registers >
         plan.tiling.registers();
}

// From the end of a tile's main loop until its consumers are free again.
double epilogue_cycles(const PartDemand& demand, const PartPlan& part, const Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const double elements = 1.0 * tiling.accumulators() / part.members;
  const double chunks = elements * 2 / plan.rings.chunk;
  const double instructions =
      (demand.instructions * elements + (part.passes - 1) * tiling.accumulators() +
       30 * chunks * demand.chunked_stores()) *
      (spills(demand, part, plan) ? 2.5 : 1);
  const double issue = instructions * std::max(cycles_per_instruction, 1.15 * tiling.sharers());

  double stored = 0;
  for (const AccessDemand& access : demand.accesses) {
    stored += access.is_store && !access.per_group ? byte_size(access.dtype) : 0;
  }
  const double buffered =
      4.0 * tiling.sharers() * plan.rings.store_slots * plan.memory.store_slot_bytes;
  const double drain = (stored * tiling.rows * part.width - buffered) / store_bytes_per_cycle;
  const double crowded = std::max(demand.chunked_stores() - plan.rings.store_slots, 0) * chunks;
  const double refills =
      demand.chunked_load_bytes() > 0 ? std::max(chunks / plan.rings.load_slots - 1, 0.0) : 0;
  const double exchanges = part.group_blocks > 1 ? tiling.panels() * (demand.stages - 1) : 0;
  return tile_overhead + std::max({issue, drain, refills * 800}) + 0.1 * std::max(drain, 0.0) +
         300 * crowded + 100 * refills + exchanges * exchange_latency;
}

// From one tile of a block to the next.
double period_cycles(const Tiling& tiling, double main_loop, double epilogue) {
  return tiling.is_pingpong() ? std::max(main_loop + 0.08 * epilogue, (main_loop + epilogue) / 2)
                              : main_loop + epilogue;
}

}  // namespace

Refusable<Plan> best_plan(const ir::Kernel& kernel, const Demands& demands, const Tiling& tiling,
                          const Gpu& gpu) {
  constexpr int typical_steps = 16;
  Refusable<Plan> best = Refused{};
  double shortest = 0;
  for (const Rings& rings : ring_options) {
    Refusable<Plan> plan = make_plan(kernel, demands, tiling, rings, gpu);
    if (!plan) {
      if (!best) {
        best = std::move(plan);
      }
      continue;
    }
    const int steps = kernel.product.value().depth.varies() ? typical_steps : plan->steps;
    double cycles = 0;
    for (std::size_t i = 0; i < plan->parts.size(); ++i) {
      cycles += period_cycles(tiling, steps * step_cycles(*plan, 1),
                              epilogue_cycles(demands.parts[i], plan->parts[i], *plan));
    }
    if (!best || cycles < shortest) {
      best = std::move(plan);
      shortest = cycles;
    }
  }
  return best;
}

double estimate_microseconds(const ir::Kernel& kernel, const Demands& demands, const Plan& plan,
                             const Gpu& gpu) {
  const auto patches = static_cast<double>(plan.patches());
  const double clusters = std::min<double>(patches, resident_clusters(plan.tiling, gpu));
  const double waves = std::ceil(patches / clusters);
  const double busy = patches / waves * plan.tiling.cluster() / gpu.multiprocessors;
  const double main_loop = plan.steps * step_cycles(plan, busy);
  double epilogue = 0;
  for (std::size_t i = 0; i < plan.parts.size(); ++i) {
    const double share = static_cast<double>(plan.parts[i].patches) / patches;
    epilogue += share * epilogue_cycles(demands.parts[i], plan.parts[i], plan);
  }
  const double period = period_cycles(plan.tiling, main_loop, epilogue);
  const double cycles = (waves - 1) * period + main_loop + epilogue;
  const double cycles_per_microsecond =
      gpu.flops_per_microsecond / sustained_share / (flops_per_cycle * gpu.multiprocessors);
  const double memory = static_cast<double>(ir::least_traffic(kernel)) / gpu.bytes_per_microsecond;
  return launch_microseconds +
         std::pow(std::pow(cycles / cycles_per_microsecond, 4) + std::pow(memory, 4), 0.25);
}

}  // namespace rabbet::cuda::hopper
