#include "targets/cpu/unroll_short_rows.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "ir/program_copier.h"
#include "targets/cpu/tile_code.h"

namespace rabbet::cpu {
namespace {

using namespace ir::scalar;

constexpr std::int64_t longest_reduced_row = 7;
constexpr std::int64_t longest_pointwise_row = 3;  // four fill a narrower vector
constexpr std::int64_t most_instructions = 400;    // after unrolling, to keep compilation short

bool can_unroll(const ir::Program& program) {
  const auto needs_groups = [](const ir::Instruction& instruction) {
    const bool is_reduction = instruction.as<Reduce>() != nullptr;
    return (is_reduction && !is_float(instruction.dtype)) || instruction.as<Scan>() != nullptr ||
           instruction.as<Argsort>() != nullptr;
  };
  const bool is_short = program.grouping
                            ? program.grouping == ir::Grouping{ir::Axis::column, program.columns} &&
                                  program.columns <= longest_reduced_row
                            : program.columns <= longest_pointwise_row;
  return is_short && !program.columns.varies() &&
         (program.rows.varies() || program.rows > program.columns) &&
         program.columns * std::ssize(program.instructions) <= most_instructions &&
         !has_scatter(program) && ir::summed_rows(program) == 0 &&
         std::ranges::none_of(program.instructions, needs_groups);
}

// The program at one of its columns, with its rows as the columns of a new space.
ir::Program at_column(ir::Program program, std::int64_t column) {
  const auto move = [&](ir::Index& index) {
    index =
        index.substitute(ir::column_variable, Size(column))
            .substitute(ir::row_variable, ir::Index::variable(ir::column_variable, program.rows));
  };
  for (ir::Access& access : program.accesses) {
    move(access.offset);
  }
  for (ir::Instruction& instruction : program.instructions) {
    if (auto* position = std::get_if<Position>(&instruction.operation)) {
      move(position->index);
    } else if (auto* store = std::get_if<Store>(&instruction.operation)) {
      store->per_group = false;
    }
  }
  return program;
}

MapOp pairwise(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::sum:
      return MapOp::add;
    case ReduceKind::product:
      return MapOp::mul;
    case ReduceKind::max:
      return MapOp::max;
    default:
      return MapOp::min;
  }
}

// `copiers` has one for each column.
int append_total(ir::Program& program, const ir::Instruction& reduction, ReduceKind kind,
                 std::vector<ir::ProgramCopier>& copiers) {
  const auto combine = [&](int a, int b) {
    return append(program, {Apply{pairwise(kind)}, reduction.dtype, {a, b}});
  };
  int total = copiers.front().copy(reduction.operands[0]);
  if (kind == ReduceKind::sum) {  // a sum of negative zeros is positive
    total = combine(append(program, {Constant{0.0}, reduction.dtype}), total);
  }
  for (std::size_t column = 1; column < copiers.size(); ++column) {
    total = combine(total, copiers[column].copy(reduction.operands[0]));
  }
  return total;
}

ir::Program unrolled(const ir::Program& source) {
  ir::Program program{source.batch, 1, source.rows};
  std::vector<ir::Program> columns;
  for (std::int64_t column = 0; source.columns > column; ++column) {
    columns.push_back(at_column(source, column));
  }
  std::vector<ir::ProgramCopier> copiers;
  copiers.reserve(columns.size());
  for (const ir::Program& column : columns) {
    copiers.emplace_back(column, program);
  }

  const std::vector<bool> is_per_row = ir::same_across_group(source);
  for (int i = 0; i < std::ssize(source.instructions); ++i) {
    const ir::Instruction& instruction = source.instructions[i];
    const auto* store = instruction.as<Store>();
    if (store != nullptr ? store->per_group : is_per_row[i]) {
      const auto* reduce = instruction.as<Reduce>();
      const int shared = reduce != nullptr
                             ? append_total(program, instruction, reduce->kind, copiers)
                             : copiers.front().copy(i);
      for (ir::ProgramCopier& copier : copiers) {
        copier.replace(i, shared);
      }
    } else {
      for (ir::ProgramCopier& copier : copiers) {
        copier.copy(i);
      }
    }
  }
  return program;
}

}  // namespace

target::KernelPtr unroll_short_rows(const target::KernelPtr& kernel) {
  if (kernel->product || kernel->parts.size() > 1 || !can_unroll(kernel->parts.front().program)) {
    return kernel;
  }
  auto result = std::make_shared<ir::Kernel>(*kernel);
  result->parts.front().program = unrolled(kernel->parts.front().program);
  return result;
}

}  // namespace rabbet::cpu
