#include "ir/softmax_link.h"

#include <algorithm>

namespace rabbet::ir {

const Instruction* find_dropping(const Program& link) {
  const Instruction& yielded = link.instructions[link.instructions.back().operands[0]];
  const bool drops =
      applies(yielded, MapOp::select) && number_of(link.instructions[yielded.operands[2]]) == 0;
  return drops ? &yielded : nullptr;
}

std::optional<int> find_running_maximum(const Program& link) {
  const std::vector<Instruction>& all = link.instructions;
  const Instruction* dropping = find_dropping(link);
  const int weights = dropping != nullptr ? dropping->operands[1] : all.back().operands[0];
  if (!applies(all[weights], MapOp::exp) || !applies(all[all[weights].operands[0]], MapOp::sub)) {
    return std::nullopt;
  }
  const std::vector<int>& difference = all[all[weights].operands[0]].operands;
  const auto is_plain = [&](const Instruction& instruction) {
    const auto* running = instruction.as<scalar::Running>();
    if (running == nullptr) {
      return instruction.as<scalar::Partner>() == nullptr;
    }
    return instruction.operands[0] == (running->kind == ReduceKind::max ? difference[0] : weights);
  };
  const auto* maximum = all[difference[1]].as<scalar::Running>();
  if (maximum == nullptr || maximum->kind != ReduceKind::max ||
      !std::ranges::all_of(all, is_plain)) {
    return std::nullopt;
  }
  return difference[1];
}

std::optional<int> find_block_switch(const Kernel& kernel, const Program& program,
                                     const BlockMask& mask) {
  const auto is_fixed = [](const Index& offset, int variable, const Size& block, const Size& all) {
    return block < all ? is_fixed_over_runs(offset, variable, block) : !offset.depends_on(variable);
  };
  const auto is_switch = [&](const Access& access) {
    const KernelBuffer& buffer = kernel.buffers[access.buffer];
    const Index& offset = access.offset;
    return buffer.dtype == DType::boolean && !buffer.by_value && !access.is_store &&
           is_static(offset) &&
           (offset.depends_on(column_variable) || offset.depends_on(row_variable)) &&
           is_fixed(offset, column_variable, mask.columns, program.columns) &&
           is_fixed(offset, row_variable, mask.rows, program.rows);
  };
  const auto found = std::ranges::find_if(program.accesses, is_switch);
  if (found == program.accesses.end()) {
    return std::nullopt;
  }
  return static_cast<int>(found - program.accesses.begin());
}

}  // namespace rabbet::ir
