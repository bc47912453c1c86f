#include "emit/runs.h"

#include <algorithm>

#include "support/overloaded.h"

namespace rabbet::emit {
namespace {

using namespace ir::scalar;

constexpr std::int64_t widest_alignment = 16;

Run access_run(const ir::KernelBuffer& buffer, const ir::Index& offset, int width) {
  const Run run = position_run(offset, width);
  if (run != Run::contiguous) {
    return run;
  }
  const std::int64_t bytes = byte_size(buffer.dtype);
  const std::int64_t wanted = std::min(bytes * width, widest_alignment);
  const Size multiple = ir::run_pattern(offset, ir::column_variable, width).multiple;
  return buffer.alignment >= wanted && divides(wanted, multiple * bytes) ? Run::aligned : run;
}

}  // namespace

Run position_run(const ir::Index& index, int width) {
  if (width == 1) {
    return index.depends_on(ir::column_variable) ? Run::contiguous : Run::uniform;
  }
  switch (ir::run_pattern(index, ir::column_variable, width).kind) {
    case ir::RunPattern::uniform:
      return Run::uniform;
    case ir::RunPattern::contiguous:
      return Run::contiguous;
    case ir::RunPattern::scattered:
      break;
  }
  return Run::scattered;
}

Runs analyse_runs(const ir::Kernel& kernel, const ir::Program& program, int width) {
  Runs runs{{}, std::vector<Run>(program.accesses.size(), Run::uniform)};
  const bool groups_span_lanes = program.grouping && program.grouping->axis == ir::Axis::row;

  // `fills_lanes` is for a store that each lane makes, even if all go to one place.
  const auto classify = [&](int id, bool fills_lanes) {
    const ir::Access& access = program.accesses[id];
    const std::vector<int> variables = access.offset.variables();
    const bool indexed_by_lane = std::any_of(variables.begin(), variables.end(), [&](int variable) {
      return variable >= ir::first_data_variable &&
             runs.in_lanes[variable - ir::first_data_variable];
    });
    Run run = access_run(kernel.buffers[access.buffer], access.offset, width);
    if (indexed_by_lane || (fills_lanes && run == Run::uniform)) {
      run = Run::scattered;
    }
    // Along columns a group has one value, even where each group is a single run.
    const bool is_group_store = access.is_store && !fills_lanes;
    runs.accesses[id] = is_group_store ? Run::uniform : run;
    return runs.accesses[id] != Run::uniform;
  };

  const std::vector<bool> per_group = ir::same_across_group(program);
  for (const ir::Instruction& instruction : program.instructions) {
    const bool is_scalar = per_group[runs.in_lanes.size()] && !groups_span_lanes;
    const bool in_lanes = std::visit(
        Overloaded{
            [&](const Position& position) {
              return !is_scalar && position_run(position.index, width) != Run::uniform;
            },
            [&](const Load& load) {
              return !is_scalar && (classify(load.access, false) ||
                                    (load.masked && runs.in_lanes[instruction.operands[0]]));
            },
            [&](const Store& store) {
              return classify(store.access, !store.per_group || groups_span_lanes);
            },
            [](const Accumulator&) { return true; },
            [](const Yield&) { return true; },
            [](const Scan&) { return true; },
            [](const Argsort&) { return true; },
            [&](const Reduce&) { return groups_span_lanes; },
            [&](const auto&) {
              return std::any_of(instruction.operands.begin(), instruction.operands.end(),
                                 [&](int operand) { return runs.in_lanes[operand]; });
            },
        },
        instruction.operation);
    runs.in_lanes.push_back(in_lanes);
  }
  return runs;
}

std::vector<Run> access_runs(const ir::Kernel& kernel, const ir::Program& program, int width) {
  return analyse_runs(kernel, program, width).accesses;
}

bool is_legal_width(const ir::Program& program, int width) {
  const auto& grouping = program.grouping;
  if (grouping && grouping->axis == ir::Axis::column && grouping->size < program.columns &&
      !divides(width, grouping->size)) {
    return false;
  }
  const std::int64_t distance = ir::partner_distance(program);
  return distance % width == 0 || width % (2 * distance) == 0;
}

}  // namespace rabbet::emit
