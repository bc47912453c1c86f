#include "targets/cuda/hopper/program_cost.h"

#include <algorithm>

#include "ir/scalar_operations.h"
#include "support/overloaded.h"
#include "support/size_trace.h"

namespace rabbet::cuda::hopper {
namespace {

using namespace ir::scalar;

double operation_cost(MapOp op, DType dtype) {
  return ir::describe(op).costs.of(dtype).gpu_instructions;
}

double access_cost(const AccessDemand& access) {
  const double conversion = byte_size(access.dtype) == 1 ? 2 : access.is_store ? 0.5 : 1;
  switch (access.path) {
    case Path::row_vector:
      return 0;
    case Path::column_vector:
      return 0.25;
    case Path::tma:
      return conversion + 0.8;
    case Path::pieces:
      return conversion + 0.5 + 4.0 / access.piece;
    case Path::transposed:
      return conversion + 1.5;
    case Path::direct:
      break;
  }
  return 8;
}

}  // namespace

double instructions_per_element(const ir::Program& program,
                                std::span<const AccessDemand> accesses) {
  const std::vector<bool> per_group = ir::same_across_group(program);
  const bool along_rows = program.grouping && program.grouping->axis == ir::Axis::row;
  // A thread holds two rows of a group, or a quarter of its columns.
  const double group_share =
      along_rows || !program.grouping
          ? 0.5
          : 1 / std::clamp(static_cast<double>(SizeTrace::peek(program.grouping->size)) / 4, 2.0,
                           32.0);

  double total = 0;
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    const ir::Instruction& instruction = program.instructions[i];
    const double share = per_group[i] ? group_share : 1;
    total +=
        std::visit(Overloaded{
                       [&](const Apply& apply) {
                         const double width = byte_size(instruction.dtype) == 8 ? 2 : 1;
                         return share * width * operation_cost(apply.op, instruction.dtype);
                       },
                       [&](const Load& load) { return share * access_cost(accesses[load.access]); },
                       [&](const Store& store) {
                         return store.per_group ? group_share : access_cost(accesses[store.access]);
                       },
                       [&](const Reduce& reduce) {
                         return (gives_index(reduce.kind) ? 8 : 1) * (1 + 4 * group_share);
                       },
                       [&](const Position&) { return share; },
                       [](const auto&) { return 0.0; },
                   },
                   instruction.operation);
  }
  return total;
}

}  // namespace rabbet::cuda::hopper
