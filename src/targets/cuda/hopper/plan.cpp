#include "targets/cuda/hopper/plan.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "ir/products.h"
#include "support/size_trace.h"
#include "targets/cuda/hopper/operand_loops.h"
#include "targets/cuda/hopper/shared_memory.h"
#include "targets/cuda/hopper/tensor_words.h"
#include "targets/cuda/operand_config.h"

namespace rabbet::cuda::hopper {
namespace {

constexpr int swizzle_lines = 8;

constexpr std::int64_t most_cluster_tiles = std::int64_t{1} << 30;
// The most instructions in one iteration of an epilogue's loop over spans. More overflow the
// instruction cache, and take seconds to compile.
constexpr double longest_iteration = 2000;

constexpr int working_registers = 36;   // for addresses, counters and temporaries
constexpr int fetching_registers = 36;  // of a producer that computes operands

constexpr int computing_registers = 40;  // for the temporaries of an operand program

// A promoting consumer needs these beside its accumulators and the sums of one piece.
constexpr int promoting_registers = 32;
constexpr int scale_registers = 16;

// The rings to try, in order of preference.
constexpr std::array<Rings, 12> ring_options{{
    {64, 2, 2},
    {64, 2, 0},
    {64, 1, 0},
    {64, 1, 2},
    {64, 2, 1},
    {64, 1, 1},
    {32, 2, 0},
    {32, 1, 0},
    {32, 2, 2},
    {32, 1, 2},
    {32, 2, 1},
    {32, 1, 1},
}};

bool may_not_divide(const Size& extent, std::int64_t block) {
  return extent.varies() || extent.value() % block != 0;
}

bool groups_along(const ir::Program& program, ir::Axis axis) {
  return program.grouping && program.grouping->axis == axis;
}

std::optional<Refused> place_column_groups(const ir::Program& program, const PartDemand& demand,
                                           const Tiling& tiling, PartPlan& part) {
  const bool is_whole_row = program.grouping->size >= program.columns;
  const Size size = std::min(program.grouping->size, program.columns);
  const auto because = [&](const std::string& reason) {
    return refuse("{} over {} columns: {}", demand.reductions, SizeTrace::peek(size), reason);
  };
  if (size > part.width) {
    const std::int64_t ctas = ceil_div(size, part.width).value();
    if (demand.sweeps == 1 || tiling.is_multistage() || (!is_whole_row && size % part.width != 0)) {
      return because(
          fmt::format("no tile of {} is a multiple of {} wide", part.width, SizeTrace::peek(size)));
    }
    if (ctas != tiling.cluster_columns) {
      return because(
          fmt::format("that takes a cluster {} tiles wide, not {}", ctas, tiling.cluster_columns));
    }
    part.group = part.width;
    part.group_ctas = tiling.cluster_columns;
  } else if (is_whole_row) {
    part.group = part.width;
  } else if (size % 8 != 0 && 8 % size != 0) {
    return because("a group must be 2 or 4 columns, or a multiple of 8");
  } else if (part.width % size != 0) {
    return because(fmt::format("a tile of {} is not a multiple of {} wide", part.width,
                               SizeTrace::peek(size)));
  } else {
    part.group = static_cast<int>(size.value());
  }
  part.has_short_group =
      may_not_divide(program.columns, std::int64_t{part.group} * part.group_ctas);
  return std::nullopt;
}

std::optional<Refused> place_row_groups(const ir::Program& program, const PartDemand& demand,
                                        const Tiling& tiling, PartPlan& part) {
  // The warps take their panels one after another, so a group must lie within those of one turn.
  const int reach = tiling.panels() == 1 ? tiling.rows : panel_rows;
  const bool fits_whole = program.grouping->size >= program.rows && program.rows <= reach;
  const Size size = fits_whole ? Size(reach) : program.grouping->size;
  if (size % mma_strip_rows != 0 && mma_strip_rows % size != 0) {
    return refuse("{} over {} rows: a group must divide 16 or be a multiple of it",
                  demand.reductions, SizeTrace::peek(size));
  }
  if (reach % size != 0) {
    return refuse("{} over {} rows: the tile is worked {} rows at a time", demand.reductions,
                  SizeTrace::peek(size), reach);
  }
  part.group = static_cast<int>(size.value());
  part.has_short_group = may_not_divide(program.rows, part.group);
  return std::nullopt;
}

// Whether a store of words leaves in pieces of under 16 bytes, as an f32 output of odd width does.
bool stores_short_pieces(const PartDemand& demand) {
  return std::ranges::any_of(demand.accesses, [](const AccessDemand& access) {
    const int size = byte_size(access.dtype);
    return access.is_store && access.path == Path::pieces && size >= 4 && access.piece * size < 16;
  });
}

int count_iterations(const PartDemand& demand, const Tiling& tiling, const PartPlan& part) {
  const int spans = tiling.panels() * part.width / part.span;
  const double length = demand.instructions * tiling.accumulators() / part.members;
  // Over a whole unrolled tile, the compiler would keep each short piece's address, and spill.
  int iterations = stores_short_pieces(demand) ? std::min(2, spans) : 1;
  while (iterations < spans &&
         (spans % iterations != 0 || length / iterations > longest_iteration)) {
    ++iterations;
  }
  return iterations;
}

// Whether a consumer needs more registers than it has. What the first sweep carries reuses the
// registers of the accumulators that it has consumed.
bool may_spill(const ir::Program& program, const PartDemand& demand, const Plan& plan,
               const PartPlan& part) {
  const int carried = std::max(demand.carried_words - part.members, 0) * part.span / run_width;
  const int loaded = demand.chunked_load_bytes() * plan.memory.chunk / run_width / 4;
  // Under mma.sync, the compiler keeps the columns' positions from one panel for the next.
  const bool keeps_positions = plan.tiling.is_multistage() && plan.tiling.panels() > 1 &&
                               ir::has<ir::scalar::Position>(program);
  const int positions = keeps_positions ? part.width : 0;
  return plan.tiling.accumulators() + carried + loaded + positions + working_registers >
         plan.tiling.registers();
}

// The widest piece of a panel whose sums fit beside the accumulators, or 0 if none does.
int promoted_columns(const ir::Product& product, const Tiling& tiling) {
  const int spare = tiling.registers() - tiling.accumulators() - promoting_registers -
                    (product.left_scales ? scale_registers : 0);
  for (int width = std::min(tiling.columns, 256); width >= std::min(tiling.columns, 64);
       width -= 32) {
    if (tiling.columns % width == 0 && width / 2 <= spare) {
      return width;
    }
  }
  return 0;
}

Refusable<PartPlan> plan_part(const ir::Program& program, const PartDemand& demand,
                              const Plan& plan) {
  const Tiling& tiling = plan.tiling;
  PartPlan part{};
  part.members = demand.members;
  part.width = part.used_width = tiling.columns / part.members;
  const int multiple = plan.main_loop.right_k_major ? plan.memory.chunk : panel_rows;
  if (tiling.columns % (part.members * multiple) != 0) {
    return refuse("a tile of {} does not give each of {} right operands a multiple of {} columns",
                  tiling.columns, part.members, multiple);
  }
  if (!plan.main_loop.right_k_major && count_halves(tiling.columns) > 1 &&
      tiling.columns % (2 * panel_rows) != 0) {
    return refuse("half of a tile of {} is not a multiple of {} columns", tiling.columns,
                  panel_rows);
  }
  std::int64_t span = std::lcm(plan.memory.chunk, std::max(2 * demand.partner_distance, 1L));
  if (program.grouping) {
    const bool along_rows = groups_along(program, ir::Axis::row);
    if (auto refused = along_rows ? place_row_groups(program, demand, tiling, part)
                                  : place_column_groups(program, demand, tiling, part)) {
      return *refused;
    }
    span = along_rows ? span : std::lcm(span, part.group);
  }
  if (part.width % span != 0) {
    return refuse("partners {} columns apart: a tile of {} is not a multiple of {} wide",
                  demand.partner_distance, part.width, span);
  }
  part.span = static_cast<int>(span);
  part.iterations = count_iterations(demand, tiling, part);
  part.may_spill = may_spill(program, demand, plan, part);
  if (part.may_spill && tiling.is_multistage()) {
    return refuse("the epilogue would not fit in registers beside this tile's accumulators");
  }

  const int cluster_tile_rows = tiling.rows * tiling.cluster_rows;
  const int cluster_tile_columns = part.width * tiling.cluster_columns;
  part.ragged_rows = may_not_divide(program.rows, cluster_tile_rows);
  part.ragged_columns = may_not_divide(program.columns, cluster_tile_columns);
  part.ragged_runs = may_not_divide(program.columns, run_width);
  part.cluster_tiles = program.batch * ceil_div(program.rows, cluster_tile_rows) *
                       ceil_div(program.columns, cluster_tile_columns);
  return part;
}

// Whether an operand's tile can be cut among this many CTAs, in whole swizzle patterns.
bool can_multicast(int extent, bool k_major, int ctas) {
  return ctas > 1 && box_lines(extent, k_major) % (ctas * swizzle_lines) == 0;
}

void add_maps(const Demands& demands, Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const auto add_operand = [&](const TmaTensor& tensor, int extent, bool k_major, int slices) {
    plan.maps.push_back(
        {tensor, line_bytes / tensor.element_bytes, box_lines(extent, k_major) / slices});
  };
  if (demands.left) {
    add_operand(*demands.left, tiling.rows, plan.main_loop.left_k_major,
                plan.main_loop.multicasts_left ? tiling.cluster_columns : 1);
  }
  for (std::size_t i = 0; i < plan.parts.size(); ++i) {
    PartPlan& part = plan.parts[i];
    part.rights.first_map = static_cast<int>(plan.maps.size());
    for (int member = 0; member < std::ssize(demands.parts[i].rights); ++member) {
      const TmaTensor& right = demands.parts[i].rights[member];
      part.rights.batched_members |= right.batches.size > 1 ? 1U << member : 0;
      add_operand(right, part.width, plan.main_loop.right_k_major,
                  plan.main_loop.multicasts_right ? tiling.cluster_rows : 1);
    }
    for (const AccessDemand& access : demands.parts[i].accesses) {
      part.routes.push_back({.path = access.path, .piece = access.piece});
      if (access.tensor) {
        part.routes.back().map = static_cast<int>(plan.maps.size());
        const int columns = std::min(plan.memory.chunk, line_bytes / access.tensor->element_bytes);
        plan.maps.push_back({*access.tensor, columns, mma_strip_rows});
        plan.memory.stores_with_tma = true;
      }
    }
  }
  plan.main_loop.first_side_map = static_cast<int>(plan.maps.size());
  for (const SideDemand& side : demands.sides) {
    for (const int first : {0, 1}) {
      TensorMapPlan map = plan.maps[first];
      map.tensor = first == 0 ? side.left : side.right;
      plan.maps.push_back(map);
    }
    plan.side_k_blocks.push_back(side.k_blocks);
    plan.k_blocks = plan.k_blocks + side.k_blocks;
  }
}

// The registers that hold a thread's loads for one K block of the computed operands.
int fetched_registers(const ComputedOperands& computed, const Tiling& tiling, int threads) {
  const int left = computed.left ? computed.left->registers(tiling.rows * block_k, threads) : 0;
  const int right =
      computed.right ? computed.right->registers(tiling.columns * block_k, threads) : 0;
  return left + right;
}

int count_fetched_blocks(const ComputedOperands& computed, const Tiling& tiling) {
  if (!tiling.computes_operands()) {
    return 0;
  }
  const int threads = tiling.producers * warpgroup_threads;
  return fetched_registers(computed, tiling, threads) <= fetching_registers / 2 ? 2 : 1;
}

bool can_compute_operands(const ComputedOperands& computed, const Tiling& tiling) {
  int needed = tiling.accumulators() + working_registers;
  if (tiling.is_multistage()) {
    const int fragments = 4 * (tiling.warp_strips() + tiling.held_steps());
    needed +=
        fragments + fetched_registers(computed, tiling, tiling.threads()) + computing_registers;
  }
  return tiling.consumers() <= 2 && needed <= tiling.registers();
}

// Ranks plans that differ in their rings: a greater tuple is better.
auto merits(const Demands& demands, const Plan& plan) {
  const bool spills = std::ranges::any_of(plan.parts, &PartPlan::may_spill);
  const bool stores_queue = plan.memory.store_slots == 1 &&
                            std::ranges::any_of(demands.parts, [](const PartDemand& part) {
                              return part.chunked_stores() > 1;
                            });
  return std::tuple(!spills, std::min(plan.main_loop.stages, 4), plan.memory.chunk, !stores_queue,
                    std::min(plan.main_loop.stages, plan.tiling.is_pingpong() ? 5 : 4));
}

}  // namespace

Refusable<Plan> make_plan(const ir::Kernel& kernel, const Demands& demands, const Tiling& tiling,
                          const Rings& rings, const Gpu& gpu) {
  if (demands.computed.any() && !can_compute_operands(demands.computed, tiling)) {
    return refuse("the tile leaves no registers to compute an operand");
  }
  const ir::Product& product = kernel.product.value();
  Plan plan{
      .tiling = tiling,
      .main_loop = {.multicasts_left =
                        demands.left &&
                        can_multicast(tiling.rows, demands.left_k_major, tiling.cluster_columns),
                    .multicasts_right = !demands.computed.right,
                    .left_k_major = demands.left_k_major,
                    .right_k_major = demands.right_k_major,
                    .left_batched = demands.left && demands.left->batches.size > 1,
                    .fetched_blocks = count_fetched_blocks(demands.computed, tiling)},
      .memory = {.chunk = rings.chunk,
                 .store_slots = rings.store_slots,
                 .load_slots = rings.load_slots},
      .k_blocks = ceil_div(product.k, line_bytes / byte_size(product.dtype)),
  };
  for (std::size_t i = 0; i < kernel.parts.size(); ++i) {
    Refusable<PartPlan> part = plan_part(kernel.parts[i].program, demands.parts[i], plan);
    if (!part) {
      return part.refusal();
    }
    part->integer_sums = product.dtype == DType::i8;
    part->rights.scale_columns = std::gcd(columns_sharing_scales(kernel.parts[i]), part->width);
    plan.main_loop.multicasts_right &=
        can_multicast(part->width, plan.main_loop.right_k_major, tiling.cluster_rows);
    plan.parts.push_back(std::move(*part));
  }
  if (ir::is_fp8(product.dtype) && (product.left_scales || !product.fast_accumulation)) {
    plan.main_loop.promoted_columns = promoted_columns(product, tiling);
    if (plan.main_loop.promoted_columns == 0) {
      return refuse("the tile leaves no registers for promoting fp8 sums");
    }
  }
  if (plan.cluster_tiles() > most_cluster_tiles) {
    return refuse("there would be {} tiles, too many to count",
                  SizeTrace::peek(plan.cluster_tiles()));
  }
  if (auto refused = check_operand_loops(kernel, plan)) {
    return *refused;
  }
  add_maps(demands, plan);
  plan.main_loop.ragged_vectors = tiling.is_multistage() && has_ragged_vectors(plan.maps);
  if (auto refused = lay_out_shared_memory(kernel, demands, gpu, plan)) {
    return *refused;
  }
  return plan;
}

Size Plan::cluster_tiles() const {
  Size total = 0;
  for (const PartPlan& part : parts) {
    total = total + part.cluster_tiles;
  }
  return total;
}

Tiling spread_over_groups(const ir::Kernel& kernel, const Demands& demands, Tiling tiling) {
  if (tiling.is_multistage()) {
    return tiling;
  }
  for (std::size_t i = 0; i < kernel.parts.size() && tiling.cluster_columns == 1; ++i) {
    const ir::Program& program = kernel.parts[i].program;
    if (groups_along(program, ir::Axis::column) && demands.parts[i].sweeps > 1) {
      const Size size = std::min(program.grouping->size, program.columns);
      const Size ctas = ceil_div(size * demands.parts[i].members, tiling.columns);
      if (ctas * tiling.cluster_rows <= largest_cluster) {
        tiling.cluster_columns = static_cast<int>(ctas.value());
      }
    }
  }
  return tiling;
}

Refusable<Plan> best_plan(const ir::Kernel& kernel, const Demands& demands, const Tiling& tiling,
                          const Gpu& gpu) {
  Refusable<Plan> best = Refused{};
  for (const Rings& rings : ring_options) {
    Refusable<Plan> plan = make_plan(kernel, demands, tiling, rings, gpu);
    if (!best || (plan && merits(demands, *plan) > merits(demands, *best))) {
      best = std::move(plan);
    }
  }
  return best;
}

}  // namespace rabbet::cuda::hopper
