#include "targets/cuda/library/outer_scales.h"

#include <algorithm>
#include <utility>

#include "ir/products.h"
#include "ir/program_copier.h"
#include "support/contains.h"

namespace rabbet::cuda {
namespace {

struct Scaling {
  int result;
  ir::Matrix scales;
};

// The only reader of `value`, if it multiplies that by f32 numbers in the device's memory.
std::optional<Scaling> scaling_of(const ir::Kernel& kernel, int value) {
  const ir::Program& program = kernel.parts.front().program;
  const auto& instructions = program.instructions;
  const auto reads = [&](const ir::Instruction& reader) {
    return contains(reader.operands, value);
  };
  const auto reader = std::ranges::find_if(instructions, reads);
  if (std::ranges::count_if(instructions, reads) != 1 || !ir::applies(*reader, MapOp::mul)) {
    return std::nullopt;
  }
  const ir::Instruction& factor =
      instructions[reader->operands[reader->operands[0] == value ? 1 : 0]];
  const auto* load = factor.as<ir::scalar::Load>();
  if (load == nullptr || factor.dtype != DType::f32) {
    return std::nullopt;
  }
  const std::optional<ir::Matrix> scales = ir::as_matrix(program.accesses[load->access]);
  if (!scales || kernel.buffers[scales->buffer].by_value) {
    return std::nullopt;
  }
  return Scaling{static_cast<int>(reader - instructions.begin()), *scales};
}

}  // namespace

std::optional<OuterScales> split_outer_scales(const ir::Kernel& kernel) {
  const ir::Program& program = kernel.parts.front().program;
  if (!ir::is_fp8(kernel.product.value().dtype) || kernel.parts.size() != 1 ||
      kernel.parts.front().rights.size() != 1 || program.batch != 1) {
    return std::nullopt;
  }
  const auto accumulator = static_cast<int>(
      std::ranges::find_if(program.instructions, &ir::Instruction::as<ir::scalar::Accumulator>) -
      program.instructions.begin());
  const std::optional<Scaling> first = scaling_of(kernel, accumulator);
  const std::optional<Scaling> second = first ? scaling_of(kernel, first->result) : std::nullopt;
  if (!first || !second) {
    return std::nullopt;
  }
  OuterScales split{first->scales, second->scales, kernel};
  if (split.left.column_stride != 0 || split.right.row_stride != 0) {
    std::swap(split.left, split.right);
  }
  const Size& step = split.left.row_stride;
  if (split.left.column_stride != 0 || split.right.row_stride != 0 || step > 1 ||
      split.right.column_stride != step) {
    return std::nullopt;
  }
  ir::Program& rest = split.rest.parts.front().program = ir::with_space_of(program);
  ir::ProgramCopier copier(program, rest);
  copier.replace(second->result, copier.copy(accumulator));
  copier.copy_effects();
  return split;
}

}  // namespace rabbet::cuda
