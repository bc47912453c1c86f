#include "targets/cuda/hopper/operand_loops.h"

#include <algorithm>

#include "support/contains.h"
#include "targets/cuda/config_text.h"

namespace rabbet::cuda::hopper {
namespace {

std::ptrdiff_t number_of(const ir::Kernel& kernel, const ir::OperandLoop& loop) {
  const std::vector<const ir::Program*> programs = ir::programs_of(kernel);
  return std::ranges::find(programs, &loop.program) - programs.begin();
}

}  // namespace

bool has_operand_loops(const ir::Kernel& kernel) {
  return contains(ir::forms_of(kernel), ir::Form::operand_loop);
}

std::optional<Refused> check_operand_loops(const ir::Kernel& kernel, const Plan& plan) {
  for (std::size_t i = 0; i < kernel.parts.size(); ++i) {
    const auto& loop = kernel.parts[i].operand_loop;
    if (!loop) {
      continue;
    }
    const bool is_k_major =
        loop->over_left ? plan.main_loop.left_k_major : plan.main_loop.right_k_major;
    if (is_k_major || !divides(operand_loop_width, loop->program.columns)) {
      return refuse("the summed operand does not lie in runs of {} across K", operand_loop_width);
    }
    const ir::Program& program = kernel.parts[i].program;
    const int extent = loop->over_left ? plan.tiling.rows : plan.parts[i].width;
    const Size sharers = loop->over_left ? ceil_div(program.columns, plan.parts[i].width)
                                         : ceil_div(program.rows, plan.tiling.rows);
    if (sharers * operand_readers * operand_loop_unit < extent) {
      return refuse("too few tiles share {} lines of the operand to sum them", extent);
    }
  }
  return std::nullopt;
}

std::string operand_loop_text(const ir::Kernel& kernel, std::size_t part) {
  const auto& loop = kernel.parts[part].operand_loop;
  return !loop ? ""
               : fmt::format("    using OperandLoop = Program{};\n  ", number_of(kernel, *loop)) +
                     config_constant("bool loop_is_over_left", loop->over_left);
}

emit::EmitOptions with_operand_loops(const ir::Kernel& kernel, emit::EmitOptions options) {
  for (const ir::Part& part : kernel.parts) {
    if (part.operand_loop) {
      options.widths.resize(ir::programs_of(kernel).size(), options.width);
      options.widths[number_of(kernel, *part.operand_loop)] = operand_loop_width;
    }
  }
  return options;
}

}  // namespace rabbet::cuda::hopper
