#include "ir/operand_loops.h"

#include <algorithm>

namespace rabbet::ir {
namespace {

// Whether the access reads the matrix, whose rows are K, at each point.
bool reads_matrix(const Program& program, const Access& access, const Matrix& matrix) {
  const std::optional<Matrix> read = as_matrix(access);
  return read && read->buffer == matrix.buffer && read->offset == matrix.offset &&
         read->row_stride == matrix.row_stride && read->column_stride == 1 &&
         matrix.column_stride == 1 &&
         (program.batch == 1 || read->batch_stride == matrix.batch_stride);
}

bool only_sums(const Program& program, const Matrix& matrix) {
  const std::vector<bool> per_group = same_across_group(program);
  const auto is_element = [&](int instruction) { return !per_group[instruction]; };
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    const Instruction& instruction = program.instructions[i];
    const auto* load = instruction.as<scalar::Load>();
    const auto* reduce = instruction.as<scalar::Reduce>();
    if (is_element(i)
            ? load == nullptr || !reads_matrix(program, program.accesses[load->access], matrix)
            : instruction.as<scalar::Require>() != nullptr) {
      return false;
    }
    if (reduce != nullptr &&
        (reduce->kind != ReduceKind::sum || !is_element(instruction.operands[0]))) {
      return false;
    }
  }
  return has<scalar::Reduce>(program);
}

}  // namespace

bool sums_operand(const Kernel& kernel, const Part& part) {
  const auto is_stored = [](const Operand* operand) { return operand->as<Matrix>() != nullptr; };
  if (!part.operand_loop || !kernel.product || kernel.product->segments || !kernel.links.empty() ||
      part.rights.size() != 1 || !part.side_products.empty() ||
      !std::ranges::all_of(operands_of(kernel), is_stored)) {
    return false;
  }
  const auto& [over_left, program] = *part.operand_loop;
  const Size& k = kernel.product->k;
  Matrix matrix = over_left ? kernel.product->left.matrix() : part.rights.front().matrix();
  if (over_left) {
    std::swap(matrix.row_stride, matrix.column_stride);
  }
  return program.batch == part.program.batch && program.rows == k &&
         program.columns == (over_left ? part.program.rows : part.program.columns) &&
         program.grouping == Grouping{Axis::row, k} && only_sums(program, matrix);
}

}  // namespace rabbet::ir
