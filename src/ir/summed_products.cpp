#include "ir/summed_products.h"

#include <algorithm>
#include <vector>

#include "ir/program_copier.h"

namespace rabbet::ir {
namespace {

constexpr std::int64_t most_few_rows = 64;

// Whether each sum that has only some of the `count` accumulators is read once, by a larger sum.
bool adds_up_accumulators(const Program& program, int count) {
  std::vector<int> terms;  // how many of them each instruction adds up
  std::vector<int> uses(program.instructions.size());
  int accumulators = 0;
  for (const Instruction& instruction : program.instructions) {
    int own = instruction.as<scalar::Accumulator>() != nullptr ? 1 : 0;
    accumulators += own;
    for (const int operand : instruction.operands) {
      const int partial = terms[operand] % count;
      if (partial > 0 && (!applies(instruction, MapOp::add) || ++uses[operand] > 1)) {
        return false;
      }
      own += partial;
    }
    terms.push_back(own);
  }
  return accumulators == count && std::ranges::count(terms, count) == 1;
}

}  // namespace

bool can_be_summed(const Type& left) {
  return byte_size(left.dtype) == 2 && left.shape[1] > most_few_rows && !left.shape[2].varies();
}

std::optional<Program> with_summed_accumulator(const Kernel& kernel) {
  const Part& part = kernel.parts.front();
  const Program& old = part.program;
  const auto is_stored = [](const Operand* operand) { return operand->as<Matrix>() != nullptr; };
  if (kernel.parts.size() != 1 || part.rights.size() != 1 ||
      !std::ranges::all_of(operands_of(kernel), is_stored) ||
      !adds_up_accumulators(old, 1 + static_cast<int>(part.side_products.size()))) {
    return std::nullopt;
  }
  Program program = with_space_of(old);
  ProgramCopier copier(old, program);
  std::vector<bool> is_dropped;
  for (const Instruction& instruction : old.instructions) {
    const auto* accumulator = instruction.as<scalar::Accumulator>();
    const auto dropped = std::ranges::count_if(
        instruction.operands, [&](int operand) -> bool { return is_dropped[operand]; });
    if (dropped == 1) {
      const int kept = instruction.operands[is_dropped[instruction.operands[0]] ? 1 : 0];
      copier.replace(static_cast<int>(is_dropped.size()), copier.copy(kept));
    }
    is_dropped.push_back(dropped == 2 || (accumulator != nullptr && accumulator->member > 0));
  }
  copier.copy_effects();
  return program;
}

}  // namespace rabbet::ir
