#include "targets/cuda/hopper/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include "support/size_trace.h"

namespace rabbet::cuda::hopper {
namespace {

// The rate of one SM of the GPU that the costs were timed on. On another GPU, times scale with it.
constexpr double h100_sm_flops_per_microsecond = 720e6 / 132;

// Rough figures for operand programs: the nanoseconds of one lane's instruction, and the share of
// that time by which they slow wgmma down.
constexpr double per_computed_instruction = 0.009;
constexpr double unhidden_computing = 0.15;

// Rough figures for the multistage main loop, in nanoseconds: one line of 128 bytes into or out of
// shared memory, and the barrier of a K block.
constexpr double per_shared_line = 0.6;
constexpr double per_barrier = 50;

// The share of an H100's SMs that clusters of each size can use.
constexpr std::array<double, largest_cluster> usable_share{1, 1, 0.89, 0.91, 0.84, 0.78, 0.8, 0.91};

// Like the largest of the limits, but others that come close to it count too.
double soft_maximum(double sharpness, std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) {
    sum += std::pow(limit, sharpness);
  }
  return std::pow(sum, 1 / sharpness);
}

// The lines of L2 that a CTA loads of one operand for a K block.
double lines_of(const TmaTensor& tensor, int extent, int slices, const Costs& costs) {
  const bool straddles =
      SizeTrace::peek(tensor.outer_stride.size) * tensor.element_bytes % line_bytes != 0;
  return (straddles ? costs.straddling_factor : 1) * extent / slices;
}

double lines_of(const ComputedSide& side, int extent) {
  return side.bytes_per_element() * block_k / line_bytes * extent;
}

double computing_time(const std::optional<ComputedSide>& side, int extent) {
  return side ? per_computed_instruction * side->instructions_per_element() * block_k * extent : 0;
}

// What promoting fp8 sums adds to a K block, while no wgmma runs. Cooperative consumers hide most
// of one another's. These figures are estimates, and not fitted.
double promotion_time(const Plan& plan) {
  constexpr double per_piece = 60;
  constexpr double per_accumulator = 0.6;
  const Tiling& tiling = plan.tiling;
  const int width = plan.main_loop.promoted_columns;
  if (width == 0) {
    return 0;
  }
  const int pieces = tiling.panels() * tiling.columns / width;
  return (per_piece * pieces + per_accumulator * tiling.accumulators()) *
         (tiling.is_pingpong() ? 1 : 0.3);
}

// mma.sync reads its operands through registers, so many warps read each line of the right operand.
double mma_sync_time(const Tiling& tiling, const Gpu& gpu) {
  const double rate = gpu.mma_sync_share() * gpu.flops_per_microsecond / gpu.multiprocessors / 1000;
  const int lines = (1 + tiling.pooled_warps) * tiling.rows + tiling.columns +
                    tiling.consumer_warps() * tiling.warp_columns();
  return per_barrier / tiling.resident +
         soft_maximum(
             4, {2.0 * block_k * tiling.rows * tiling.columns / rate, per_shared_line * lines});
}

// The time of one K block. `busy` is the share of the SMs that have work.
double k_block_time(const Demands& demands, const Plan& plan, double busy, const Gpu& gpu,
                    const Costs& costs) {
  const Tiling& tiling = plan.tiling;
  const double multiply =
      tiling.is_multistage()
          ? mma_sync_time(tiling, gpu)
          : costs.per_k_block + costs.per_tile_element * tiling.rows * tiling.columns *
                                    (tiling.rows == panel_rows ? costs.lone_panel_factor : 1);
  const auto& [computed_left, computed_right] = demands.computed;
  const double left =
      computed_left ? lines_of(*computed_left, tiling.rows)
                    : lines_of(demands.left.value(), tiling.rows,
                               plan.main_loop.multicasts_left ? tiling.cluster_columns : 1, costs);
  const double right =
      computed_right ? lines_of(*computed_right, tiling.columns)
                     : lines_of(demands.parts.front().rights.front(), tiling.columns,
                                plan.main_loop.multicasts_right ? tiling.cluster_rows : 1, costs);
  const double computing =
      computing_time(computed_left, tiling.rows) + computing_time(computed_right, tiling.columns);
  const double unhidden = tiling.is_multistage() ? 1.0 / tiling.resident : unhidden_computing;
  return soft_maximum(8, {multiply + promotion_time(plan) + unhidden * computing, computing,
                          busy * (costs.per_left_line * left + costs.per_right_line * right),
                          costs.per_requested_line * (left + right),
                          costs.load_latency / (plan.main_loop.stages - 1) / tiling.resident});
}

// The time from the end of a tile's main loop until its consumers are free again.
double epilogue_time(const PartDemand& demand, const PartPlan& part, const Plan& plan, double busy,
                     const Costs& costs) {
  const Tiling& tiling = plan.tiling;
  const double elements = 1.0 * tiling.accumulators() / part.members;
  const double chunks = elements * run_width / plan.memory.chunk;
  const double instructions = demand.instructions * elements +
                              (part.iterations - 1) * tiling.accumulators() +
                              costs.instructions_per_chunk * chunks * demand.chunked_stores();
  const double issue = instructions * (part.may_spill ? costs.spill_factor : 1) *
                       (tiling.is_pingpong() ? costs.per_instruction_beside_wgmma
                                             : costs.per_instruction * tiling.sharers());
  double stored = 0;
  for (const AccessDemand& access : demand.accesses) {
    stored += access.is_store && !access.per_group ? byte_size(access.dtype) : 0;
  }
  const double ring =
      4.0 * tiling.sharers() * plan.memory.store_slots * plan.memory.store_slot_bytes;
  const double drain =
      busy * costs.per_stored_byte * std::max(stored * tiling.rows * part.width - ring, 0.0);
  const bool refills_ring = demand.chunked_load_bytes() > 0 && plan.memory.load_slots > 0;
  const double refills = refills_ring ? std::max(chunks / plan.memory.load_slots - 1, 0.0) : 0;
  const int exchanges = part.group_ctas > 1 ? tiling.panels() * (demand.sweeps - 1) : 0;
  // In both cases the next tile's first loads wait for this epilogue.
  const double restart =
      part.borrowed_stages > 0 || tiling.is_multistage() ? costs.load_latency : 0;
  // Half of the sums go through shared memory, at four bytes each.
  const int traded_lines =
      tiling.pooled_warps > 1 ? tiling.rows * tiling.columns * 4 / line_bytes : 0;
  return costs.per_tile + restart + per_shared_line * traded_lines +
         soft_maximum(2, {issue, drain, refills * costs.per_refill}) +
         exchanges * costs.per_exchange;
}

}  // namespace

double estimate_microseconds(const ir::Kernel& kernel, const Demands& demands, const Plan& plan,
                             const Gpu& gpu, const Costs& costs) {
  const Tiling& tiling = plan.tiling;
  const auto cluster_tiles = static_cast<double>(SizeTrace::peek(plan.cluster_tiles()));
  const double clusters =
      std::floor(usable_share.at(tiling.cluster() - 1) * gpu.multiprocessors / tiling.cluster());
  const double waves = std::ceil(cluster_tiles / std::max(clusters, 1.0));
  const double busy = cluster_tiles / waves * tiling.cluster() / gpu.multiprocessors;

  double main_loop = static_cast<double>(SizeTrace::peek(plan.k_blocks)) *
                     k_block_time(demands, plan, busy, gpu, costs);
  double epilogue = 0;
  for (std::size_t i = 0; i < plan.parts.size(); ++i) {
    const PartPlan& part = plan.parts[i];
    const double share = static_cast<double>(SizeTrace::peek(part.cluster_tiles)) / cluster_tiles;
    const int loaded = demands.parts[i].chunked_load_bytes() * tiling.rows * part.width;
    main_loop += share * busy * costs.per_loaded_byte * loaded;
    epilogue += share * epilogue_time(demands.parts[i], part, plan, busy, costs);
  }
  const double in_turn = main_loop + epilogue;
  const double period =
      tiling.is_pingpong() || tiling.resident > 1
          ? soft_maximum(8, {main_loop + costs.unhidden_share * epilogue, in_turn / 2})
          : in_turn;
  const double speed = tiling.is_multistage() ? 1
                                              : gpu.flops_per_microsecond / gpu.multiprocessors /
                                                    h100_sm_flops_per_microsecond;
  const double compute = ((waves - 1) * period + in_turn) / speed / 1000;
  const double memory = costs.memory_factor * static_cast<double>(ir::least_traffic(kernel)) /
                        gpu.bytes_per_microsecond;
  return costs.per_launch / 1000 + soft_maximum(4, {compute, memory});
}

}  // namespace rabbet::cuda::hopper
