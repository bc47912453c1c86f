#include "targets/cpu/tile_code.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "emit/runs.h"
#include "ir/scalar_operations.h"
#include "support/fail.h"
#include "support/size_trace.h"
#include "targets/cpu/compiler.h"

namespace rabbet::cpu {
namespace {

using ir::scalar::Apply;

// The values that sweeps carry live on a thread's stack. Past this size, sweeps recompute them.
constexpr std::int64_t most_carried_bytes = std::int64_t{256} << 10;
constexpr std::size_t most_transposed_accesses = 64;
constexpr std::int64_t short_row_columns = 128;  // such rows pass before a prefetch has arrived

bool has_groups_along(const ir::Program& program, ir::Axis axis) {
  return program.grouping && program.grouping->axis == axis;
}

// A link yields too, but reads accumulators.
bool is_operand_program(const ir::Program& program) {
  return program.instructions.back().as<ir::scalar::Yield>() != nullptr &&
         std::ranges::none_of(program.instructions, &ir::Instruction::as<ir::scalar::Accumulator>);
}

// The size of the widest type that the program holds in lanes. Reductions feed lanes even from a
// scalar, and an index's total holds 64-bit positions.
int widest_lane_bytes(const ir::Kernel& kernel, const ir::Program& program, int width) {
  const std::vector<bool> in_lanes = emit::analyse_runs(kernel, program, width).in_lanes;
  int widest = byte_size(DType::i32);
  for (std::size_t i = 0; i < in_lanes.size(); ++i) {
    const ir::Instruction& instruction = program.instructions[i];
    if (in_lanes[i] || instruction.as<ir::scalar::Reduce>() != nullptr) {
      widest = std::max(widest, byte_size(instruction.dtype));
    }
  }
  return widest;
}

bool suits(const ir::Kernel& kernel, const ir::Program& program, int width, int vector_bytes) {
  const bool is_mostly_empty = !program.columns.varies() && program.columns.value() * 2 <= width;
  return !is_mostly_empty && emit::is_legal_width(program, width) &&
         widest_lane_bytes(kernel, program, width) * width <= vector_bytes;
}

bool may_be_ragged(const Size& extent, int width) {
  return width > 1 && (extent.varies() || extent.value() % width != 0);
}

// How many rows ahead a program prefetches. The processor's own prefetching misses the short rows
// of a product's tile, and rests while a sweep works on what it has carried.
int rows_ahead(const ir::Kernel& kernel, const ir::Program& program) {
  if (kernel.product) {
    if (is_operand_program(program)) {
      return 0;  // operands are prefetched while multiplying
    }
    return !program.columns.varies() && program.columns <= short_row_columns ? 8 : 2;
  }
  return emit::sweep_count(program) > 2 && should_carry(program) ? 1 : 0;
}

// Cycles for one operation on one run.
double operation_cycles(MapOp op, DType dtype, int width) {
  const ir::OperationCost& cost = ir::describe(op).costs.of(dtype);
  return cost.cpu_vector_cycles + cost.cpu_lane_cycles * width;
}

// The field of a ProgramConfiguration that names the destination, unless that is the default.
std::string field_for(Destination destination) {
  return destination == Destination::memory
             ? ""
             : fmt::format(", .destination = cpu::Destination::{}",
                           destination == Destination::dot ? "dot" : "stream");
}

}  // namespace

int run_width(const ir::Kernel& kernel, const Machine& machine) {
  int width = machine.lanes(kernel.product ? kernel.product->dtype : DType::f32);
  const auto suits_part = [&](const ir::Part& part) {
    return suits(kernel, part.program, width, machine.vector_bytes);
  };
  while (width > 1 && !std::all_of(kernel.parts.begin(), kernel.parts.end(), suits_part)) {
    width /= 2;
  }
  return width;
}

int run_width(const ir::Kernel& kernel, const ir::Program& program, const Machine& machine) {
  int width = machine.lanes(DType::f32);
  while (width > 1 && !suits(kernel, program, width, machine.vector_bytes)) {
    width /= 2;
  }
  return width;
}

std::uint64_t transposed_accesses(const ir::Program& program, int width) {
  if (is_operand_program(program)) {
    return 0;  // its tiles need not start at a whole square
  }
  if (program.grouping || emit::sweep_count(program) > 1 || width == 1 || has_scatter(program) ||
      (!program.rows.varies() && program.rows < width)) {
    return 0;
  }
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < std::min(program.accesses.size(), most_transposed_accesses); ++i) {
    const ir::Index& offset = program.accesses[i].offset;
    if (ir::is_static(offset) &&
        ir::run_pattern(offset, ir::column_variable, width).kind == ir::RunPattern::scattered &&
        ir::run_pattern(offset, ir::row_variable, width).kind == ir::RunPattern::contiguous) {
      bits |= std::uint64_t{1} << i;
    }
  }
  return bits;
}

bool has_scatter(const ir::Program& program) {
  return std::any_of(
      program.instructions.begin(), program.instructions.end(),
      [&](const ir::Instruction& instruction) {
        const auto* store = instruction.as<ir::scalar::Store>();
        return store != nullptr &&
               (store->accumulate || !ir::is_static(program.accesses[store->access].offset));
      });
}

Size row_unit(const ir::Program& program, int width) {
  if (has_groups_along(program, ir::Axis::row)) {
    return min(program.grouping->size, program.rows);
  }
  if (const std::int64_t rows = ir::summed_rows(program); rows > 0) {
    return rows;
  }
  return transposed_accesses(program, width) != 0 ? width : 1;
}

Size column_unit(const ir::Program& program, int width) {
  Size unit = std::lcm(width, std::max<std::int64_t>(2 * ir::partner_distance(program), 1));
  const Size all_columns = ceil_div(program.columns, width) * width;
  if (has_groups_along(program, ir::Axis::column)) {
    const Size& group = program.grouping->size;
    unit = unit / SizeTrace::gcd(unit, group) * group;
  }
  return !unit.varies() && unit == width ? unit : min(unit, all_columns);
}

double run_cycles(const ir::Kernel& kernel, const ir::Program& program, int width) {
  constexpr double cycles_per_total = 25;
  const emit::Runs runs = emit::analyse_runs(kernel, program, width);
  const std::uint64_t transposed = transposed_accesses(program, width);
  const double runs_per_group =
      program.grouping
          ? static_cast<double>(divide_up(SizeTrace::peek(program.grouping->size), width))
          : 1;
  double cycles = emit::sweep_count(program);
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    const ir::Instruction& instruction = program.instructions[i];
    if (const auto* apply = instruction.as<Apply>(); apply != nullptr && runs.in_lanes[i]) {
      cycles += operation_cycles(apply->op, instruction.dtype, width);
    } else if (instruction.as<ir::scalar::Reduce>() != nullptr) {
      cycles += 3 + cycles_per_total / runs_per_group;
    } else if (const auto* scan = instruction.as<ir::scalar::Scan>()) {
      cycles += (1 + std::log2(width)) * (scan->kind == ScanKind::logcumsumexp ? 60 : 2);
    } else if (instruction.as<ir::scalar::Argsort>() != nullptr) {
      cycles += std::pow(std::log2(SizeTrace::peek(program.columns)), 2);
    }
  }
  for (std::size_t i = 0; i < runs.accesses.size(); ++i) {
    const bool is_transposed = i < most_transposed_accesses && (transposed >> i & 1) != 0;
    const bool is_scattered = runs.accesses[i] == emit::Run::scattered;
    cycles += is_transposed ? 8 : (is_scattered ? 3.0 * width : 1);
  }
  return cycles;
}

double program_cycles(const ir::Kernel& kernel, const ir::Program& program, int width) {
  return run_cycles(kernel, program, width) *
         static_cast<double>(
             SizeTrace::peek(program.batch * program.rows * ceil_div(program.columns, width)));
}

bool should_carry(const ir::Program& program) {
  if (has_groups_along(program, ir::Axis::column)) {
    return emit::carried_bytes(program) * program.grouping->size <= most_carried_bytes;
  }
  return !program.grouping;
}

std::string program_configuration(const ir::Kernel& kernel, const ir::Program& program, int width,
                                  Destination destination) {
  const std::uint64_t transposed = transposed_accesses(program, width);
  const bool ragged = may_be_ragged(program.columns, width) ||
                      (transposed != 0 && may_be_ragged(program.rows, width));
  return fmt::format("{{.rows_ahead = {}, .ragged = {}, .transposed = {:#b}{}}}",
                     rows_ahead(kernel, program), ragged, transposed, field_for(destination));
}

TileCode generate_tile_code(const ir::Kernel& kernel, const std::vector<int>& widths,
                            const std::vector<Destination>& destinations,
                            const std::vector<ir::Program>& variants) {
  std::vector<const ir::Program*> all = ir::programs_of(kernel);
  for (const ir::Program& variant : variants) {
    all.push_back(&variant);
  }
  bool carry = true;
  std::string configurations;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const ir::Program& program = *all[i];
    configurations += fmt::format(
        "    {},\n", program_configuration(kernel, program, widths[i], destinations[i]));
    carry &= should_carry(program);
  }
  emit::EmittedPrograms programs = emit::emit_programs(kernel, {.carry = carry,
                                                                .widths = widths,
                                                                .variants = variants,
                                                                .tells_alignment = false,
                                                                .tells_steps = true});
  const std::string entry = "rabbet_" + kernel.name;
  std::string text = fmt::format(
      "#include \"cpu/tile.h\"\n\n"
      "namespace rabbet {{\nnamespace {{\n\n"
      "constexpr cpu::Configuration<{}> configuration = {{{{\n{}}}}};\n\n"
      "{}\n}}  // namespace\n\n"
      "extern \"C\" void {}(const void* arguments, const cpu::Tile& tile) {{\n"
      "  cpu::run_tile<configuration, {}>({}{{}}, *static_cast<const Arguments*>(arguments), "
      "tile);\n}}\n\n"
      "}}  // namespace rabbet\n",
      all.size(), configurations, programs.source, entry,
      name_of(kernel.product ? ir::accumulator_type(kernel.product->dtype) : DType::f32),
      all.size() > kernel.parts.size() ? "AllPrograms" : "Programs");
  return {{entry, std::move(text)}, std::move(programs.arguments)};
}

TileKernel::TileKernel(std::shared_ptr<target::Binary> binary, emit::ArgumentWords arguments)
    : binary_(std::move(binary)),
      arguments_(std::move(arguments)),
      function_(reinterpret_cast<TileFunction*>(entry_of(*binary_))) {}

BoundPrograms TileKernel::bind(std::span<void* const> buffers,
                               const runtime::LaunchContext& context) const {
  expect(context.fault != nullptr, "a launch on the CPU has a place for its fault");
  std::vector<std::int64_t> words(arguments_.count());
  arguments_.fill(buffers, context.fault, words.data());
  return {function_, std::move(words)};
}

}  // namespace rabbet::cpu
