#include "targets/cuda/hopper/program_cost.h"

#include <algorithm>

#include "support/overloaded.h"

namespace rabbet::cuda::hopper {
namespace {

using namespace ir::scalar;

double operation_cost(MapOp op, DType dtype) {
  switch (op) {
    case MapOp::neg:
    case MapOp::abs:
      return 0;
    case MapOp::cast:
      return dtype == compute_type(dtype) ? 0.5 : 1.5;
    case MapOp::add:
    case MapOp::mul:
      return 0.8;  // some pairs become one multiply-add
    case MapOp::div:
      return is_float(dtype) ? 7 : 25;
    case MapOp::rsqrt:
      return 4;
    case MapOp::sigmoid:
    case MapOp::sqrt:
    case MapOp::exp:
      return 8;
    case MapOp::tanh:  // as part of 1 + tanh(x), which it nearly always is
      return 5;
    case MapOp::erf:
      return 11;
    case MapOp::expm1:
    case MapOp::log:
    case MapOp::log1p:
      return 25;
    case MapOp::sin:
    case MapOp::cos:
    case MapOp::pow:
    case MapOp::rem:
      return 60;
    default:
      return 1;
  }
}

double access_cost(const AccessDemand& access) {
  const double conversion = byte_size(access.dtype) == 1 ? 2 : access.is_store ? 0.5 : 1;
  switch (access.path) {
    case Path::row_vector:
      return 0;
    case Path::column_vector:
      return 0.25;
    case Path::boxes:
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
          : 1 / std::clamp(static_cast<double>(program.grouping->size.value()) / 4, 2.0, 32.0);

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
