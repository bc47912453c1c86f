#include "ir/program_copier.h"

#include <algorithm>
#include <utility>

#include "support/contains.h"

namespace rabbet::ir {
namespace {

// `spare` is a variable that the index does not use.
Index with_axes_swapped(Index index, int spare) {
  const auto rename = [&](int from, int to) {
    if (const std::optional<Size> range = index.range_of(from)) {
      index = index.substitute(from, Index::variable(to, *range));
    }
  };
  rename(row_variable, spare);
  rename(column_variable, row_variable);
  rename(spare, column_variable);
  return index;
}

}  // namespace

int ProgramCopier::copy(int instruction) {
  if (const auto known = copies_.find(instruction); known != copies_.end()) {
    return known->second;
  }
  Instruction copied = source_.instructions[instruction];
  for (int& operand : copied.operands) {
    operand = copy(operand);
  }
  std::optional<int> access;
  if (auto* load = std::get_if<scalar::Load>(&copied.operation)) {
    access = load->access = copy_access(load->access);
  } else if (auto* store = std::get_if<scalar::Store>(&copied.operation)) {
    access = store->access = copy_access(store->access);
  }
  if (access) {
    // The last operands are the offset's data variables, in ascending order.
    const std::vector<int> variables = destination_.accesses[*access].offset.variables();
    const auto count = std::ranges::count_if(
        variables, [](int variable) { return variable >= first_data_variable; });
    std::sort(copied.operands.end() - count, copied.operands.end());
  }
  return copies_[instruction] = append(destination_, std::move(copied));
}

// The instructions that the offset's data variables name have been copied already.
int ProgramCopier::copy_access(int access) {
  Access copied = source_.accesses[access];
  const auto rename = [&](int from, int to) {
    copied.offset =
        copied.offset.substitute(from, Index::variable(to, copied.offset.range_of(from).value()));
  };
  // Going by way of unused numbers keeps a new name from meeting an old one.
  const auto unused =
      static_cast<int>(source_.instructions.size() + destination_.instructions.size());
  for (const int variable : copied.offset.variables()) {
    if (variable >= first_data_variable) {
      rename(variable, unused + first_data_variable + copies_.at(variable - first_data_variable));
    }
  }
  for (const int variable : copied.offset.variables()) {
    if (variable >= first_data_variable) {
      rename(variable, variable - unused);
    }
  }
  destination_.accesses.push_back(std::move(copied));
  return static_cast<int>(destination_.accesses.size()) - 1;
}

void ProgramCopier::copy_effects() {
  for (int i = 0; i < std::ssize(source_.instructions); ++i) {
    const Instruction& instruction = source_.instructions[i];
    if (instruction.as<scalar::Store>() != nullptr ||
        instruction.as<scalar::Require>() != nullptr) {
      copy(i);
    }
  }
}

void ProgramCopier::copy_yields() {
  std::vector<int> yields;
  for (int i = 0; i < std::ssize(source_.instructions); ++i) {
    if (source_.instructions[i].as<scalar::Yield>() != nullptr) {
      yields.push_back(i);
      copy(source_.instructions[i].operands[0]);
    }
  }
  for (const int yield : yields) {
    copy(yield);
  }
}

int append(Program& program, Instruction instruction) {
  program.instructions.push_back(std::move(instruction));
  return static_cast<int>(program.instructions.size()) - 1;
}

Program with_space_of(const Program& program) {
  return {program.batch, program.rows, program.columns, program.grouping};
}

Program without_dead_code(const Program& old) {
  Program program = with_space_of(old);
  ProgramCopier copier(old, program);
  copier.copy_effects();
  copier.copy_yields();
  return program;
}

Program transposed(Program program) {
  const int spare = first_data_variable + static_cast<int>(program.instructions.size());
  std::swap(program.rows, program.columns);
  for (Access& access : program.accesses) {
    access.offset = with_axes_swapped(access.offset, spare);
  }
  for (Instruction& instruction : program.instructions) {
    if (auto* position = std::get_if<scalar::Position>(&instruction.operation)) {
      position->index = with_axes_swapped(position->index, spare);
    }
  }
  return program;
}

std::optional<Access> only_load_of(const Program& program) {
  const std::vector<Instruction>& all = program.instructions;
  const auto* load = all.front().as<scalar::Load>();
  if (all.size() != 2 || load == nullptr || all.front().dtype != all.back().dtype) {
    return std::nullopt;
  }
  return program.accesses[load->access];
}

std::vector<bool> computed_from(const Program& program, const std::vector<int>& sources) {
  std::vector<bool> found(program.instructions.size());
  for (int i = 0; i < std::ssize(found); ++i) {
    found[i] = contains(sources, i) ||
               std::ranges::any_of(program.instructions[i].operands,
                                   [&](int operand) -> bool { return found[operand]; });
  }
  return found;
}

}  // namespace rabbet::ir
