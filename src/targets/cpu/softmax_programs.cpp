#include "targets/cpu/softmax_programs.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "cpu/calls.h"
#include "ir/program_copier.h"
#include "ir/softmax_link.h"

namespace rabbet::cpu {
namespace {

using namespace ir::scalar;

// The part of the program that its stores, its checks and this value need.
ir::Program yielding(const ir::Program& source, int value) {
  ir::Program program = ir::with_space_of(source);
  ir::ProgramCopier copier(source, program);
  copier.copy_effects();
  const DType dtype = compute_type(source.instructions[value].dtype);
  append(program, {Yield{}, dtype, {copier.copy(value)}});
  return program;
}

// The program where the boolean that this access loads is true.
ir::Program switched_on(ir::Program program, const ir::Access& on) {
  std::vector<ir::Instruction>& all = program.instructions;
  std::vector<int> stand_in(all.size());
  std::iota(stand_in.begin(), stand_in.end(), 0);
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (int& operand : all[i].operands) {
      operand = stand_in[operand];
    }
    if (const auto* load = all[i].as<Load>()) {
      const ir::Access& access = program.accesses[load->access];
      if (access.buffer == on.buffer && access.offset == on.offset) {
        all[i] = {Constant{Size(1)}, DType::boolean};
      }
    }
    // An offset names the instructions of its indices, so those keep their numbers.
    const auto* apply = all[i].as<Apply>();
    if (apply != nullptr && apply->op == MapOp::select && all[i].dtype != DType::i64) {
      if (const auto* condition = all[all[i].operands[0]].as<Constant>()) {
        stand_in[i] = all[i].operands[std::get<Size>(condition->value) != 0 ? 1 : 2];
      }
    }
  }
  return yielding(program, all.back().operands[0]);
}

// The epilogue rescales by exp(maximum - maximum), which is 1 or NaN. Adding 1 gives the same.
ir::Program without_trivial_exponentials(const ir::Program& source) {
  const auto applies = [&](int i, MapOp op) {
    const auto* apply = source.instructions[i].as<Apply>();
    return apply != nullptr && apply->op == op;
  };
  ir::Program program = ir::with_space_of(source);
  ir::ProgramCopier copier(source, program);
  for (int i = 0; i < std::ssize(source.instructions); ++i) {
    const ir::Instruction& instruction = source.instructions[i];
    if (!applies(i, MapOp::exp) || !applies(instruction.operands[0], MapOp::sub)) {
      continue;
    }
    const std::vector<int>& terms = source.instructions[instruction.operands[0]].operands;
    if (terms[0] == terms[1]) {
      const int zero = copier.copy(instruction.operands[0]);
      const int one = append(program, {Constant{1.0}, instruction.dtype});
      copier.replace(i, append(program, {Apply{MapOp::add}, instruction.dtype, {zero, one}}));
    }
  }
  copier.copy_effects();
  return program;
}

int append_state(ir::Program& program, BlockState state) {
  return append(program, {Constant{Size(static_cast<int>(state))}, DType::i32});
}

// `on` is the scores' access that is true in plain blocks.
void yield_block_states(ir::BlockMask& mask, std::optional<ir::Access> on) {
  ir::Program& program = mask.program;
  const auto select = [&](int condition, int if_true, int if_false) {
    return append(program, {Apply{MapOp::select}, DType::i32, {condition, if_true, if_false}});
  };
  const int is_visited = program.instructions.back().operands[0];
  program.instructions.pop_back();
  int state = append_state(program, BlockState::masked);
  if (on) {
    const ir::Index row = ir::Index::variable(ir::row_variable, program.rows);
    const ir::Index column = ir::Index::variable(ir::column_variable, program.columns);
    on->offset = on->offset.substitute(ir::row_variable, row * mask.rows)
                     .substitute(ir::column_variable, column * mask.columns);
    const Load load{static_cast<int>(program.accesses.size())};
    program.accesses.push_back(*on);
    const int is_plain = append(program, {load, DType::boolean});
    state = select(is_plain, append_state(program, BlockState::plain), state);
  }
  state = select(is_visited, state, append_state(program, BlockState::hidden));
  append(program, {Yield{}, DType::i32, {state}});
}

std::optional<Refused> check_form(const ir::Kernel& kernel) {
  const auto earlier = std::span(kernel.links).first(kernel.links.size() - 1);
  if (std::ranges::any_of(
          earlier, [](const ir::Link& link) { return ir::has<Running>(link.part.program); })) {
    return refuse("an online softmax must come just before the last product");
  }
  const bool has_other_mask =
      std::ranges::any_of(
          kernel.links, [](const ir::Link& link) { return link.product.visited_k.has_value(); }) ||
      kernel.parts.front().visited_tiles;
  if (kernel.parts.size() != 1 || has_other_mask) {
    return refuse("an online softmax feeds one part, and only its keys have a block mask");
  }
  return std::nullopt;
}

}  // namespace

Refusable<std::optional<ir::Program>> separate_softmax(ir::Kernel& kernel) {
  if (std::optional<Refused> refused = check_form(kernel)) {
    return *refused;
  }
  ir::Program& link = kernel.links.back().part.program;
  const std::optional<int> maximum = ir::find_running_maximum(link);
  if (!maximum) {
    return refuse("the weights are not the exponentials of the scores less their maximum");
  }
  const DType dtype = link.instructions[*maximum].dtype;
  for (const DType operands : {kernel.links.back().product.dtype, kernel.product->dtype}) {
    if (compute_type(operands) != dtype) {
      return refuse("the softmax is in {}, but a product sums in {}", name_of(dtype),
                    name_of(compute_type(operands)));
    }
  }

  ir::Program& epilogue = kernel.parts.front().program;
  epilogue = without_trivial_exponentials(epilogue);
  for (ir::Instruction& instruction : epilogue.instructions) {
    if (auto* carried = std::get_if<Carried>(&instruction.operation)) {
      carried->instruction = carried->instruction == *maximum ? carried_maximum : carried_sum;
    }
  }
  link = yielding(link, link.instructions[*maximum].operands[0]);
  std::optional<ir::Program> plain;
  if (std::optional<ir::BlockMask>& mask = kernel.product->visited_k) {
    std::optional<ir::Access> on;
    if (const std::optional<int> access = ir::find_block_switch(kernel, link, *mask)) {
      on = link.accesses[*access];
      plain = switched_on(link, *on);
    }
    yield_block_states(*mask, on);
  }
  return plain;
}

}  // namespace rabbet::cpu
