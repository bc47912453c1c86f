#include "ir/kernel.h"

#include <algorithm>

#include "support/overloaded.h"

namespace rabbet::ir {

std::int64_t partner_distance(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    if (const auto* partner = instruction.as<scalar::Partner>()) {
      return partner->distance;
    }
  }
  return 0;
}

std::vector<bool> same_across_group(const Program& program) {
  std::vector<bool> same(program.instructions.size());
  if (!program.grouping) {
    return same;
  }
  const int variable = program.grouping->axis == Axis::row ? row_variable : column_variable;
  const auto is_fixed = [&](const Index& index) {
    return is_fixed_over_runs(index, variable, program.grouping->size);
  };
  for (std::size_t i = 0; i < same.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    const bool own_part_fixed =
        std::visit(Overloaded{
                       [&](const scalar::Position& position) { return is_fixed(position.index); },
                       [&](const scalar::Load& load) {
                         return is_fixed(program.accesses[load.access].offset);
                       },
                       [](const scalar::Accumulator&) { return false; },
                       [](const scalar::Partner&) { return false; },
                       [](const scalar::Store& store) { return store.per_group; },
                       [](const auto&) { return true; },
                   },
                   instruction.operation);
    same[i] =
        instruction.as<scalar::Reduce>() != nullptr ||
        (own_part_fixed && std::all_of(instruction.operands.begin(), instruction.operands.end(),
                                       [&](int operand) { return same[operand]; }));
  }
  return same;
}

std::int64_t least_traffic(const Kernel& kernel) {
  // A kernel may touch only a little of a large buffer, as a gather from a table does.
  std::vector<double> touched(kernel.buffers.size());
  for (const Part& part : kernel.parts) {
    const Program& program = part.program;
    const auto points = static_cast<double>((program.batch * program.rows).value()) *
                        static_cast<double>(program.columns.value());
    for (const Access& access : program.accesses) {
      touched[access.buffer] += points;
    }
    for (const Matrix& right : part.rights) {
      touched[right.buffer] = static_cast<double>(kernel.buffers[right.buffer].elements.value());
    }
  }
  if (kernel.product) {
    const int left = kernel.product->left.buffer;
    touched[left] = static_cast<double>(kernel.buffers[left].elements.value());
  }
  double bytes = 0;
  for (std::size_t i = 0; i < touched.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    bytes += std::min(touched[i], static_cast<double>(buffer.elements.value())) *
             byte_size(buffer.dtype);
  }
  return static_cast<std::int64_t>(bytes);
}

std::optional<Matrix> as_matrix(const Access& access) {
  const Index& offset = access.offset;
  const auto batch = offset.stride(batch_variable);
  const auto row = offset.stride(row_variable);
  const auto column = offset.stride(column_variable);
  if (!batch || !row || !column || !is_static(offset)) {
    return std::nullopt;
  }
  return Matrix{access.buffer, offset.constant(), *batch, *row, *column};
}

}  // namespace rabbet::ir
