#include "targets/cpu/loop_tiling.h"

#include "targets/cpu/tile_code.h"

namespace rabbet::cpu {
namespace {

// Threads that share a row take at least this much of it each.
constexpr std::int64_t least_tile_columns = 256;
// Both sides of a transposition stay in the cache over a tile this wide.
constexpr std::int64_t transposing_tile_columns = 64;

Cut cut_at_units(const Size& extent, const Size& unit, const Size& pieces = 1) {
  return {extent, unit, ceil_div(ceil_div(extent, pieces), unit) * unit};
}

}  // namespace

Tiling LoopPlan::cut_into(std::int64_t wanted) const {
  Tiling result = whole;
  if (wanted > 1) {
    result.batches.split(divide_up(wanted, result.count()));
    result.rows.split(divide_up(wanted, result.count()));
    const std::int64_t widest_split = divide_up(result.columns.extent, least_tile_columns);
    result.columns.split(std::min(divide_up(wanted, result.count()), widest_split));
  }
  return result;
}

LoopPlan plan_loop(const ir::Kernel& kernel, const Machine& machine) {
  const ir::Program& program = kernel.parts.front().program;
  const int width = run_width(kernel, machine);
  const Size column_pieces = transposed_accesses(program, width) != 0
                                 ? ceil_div(program.columns, transposing_tile_columns)
                                 : Size(1);
  const Tiling whole{cut_at_units(program.batch, 1),
                     cut_at_units(program.rows, row_unit(program, width)),
                     cut_at_units(program.columns, column_unit(program, width), column_pieces)};
  const double memory_cycles =
      static_cast<double>(ir::least_traffic(kernel)) / memory_bytes_per_cycle;
  const double cycles = std::max(memory_cycles, program_cycles(kernel, program, width));
  return {width, whole, has_scatter(program), cycles / cycles_per_microsecond};
}

}  // namespace rabbet::cpu
