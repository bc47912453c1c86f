// Builds one scalar program from the instructions of another.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/kernel.h"

namespace rabbet::ir {

// An instruction is copied when it is first asked for, after its operands and with its access.
class ProgramCopier {
 public:
  ProgramCopier(const Program& source, Program& destination)
      : source_(source), destination_(destination) {}

  // Returns the copy's number in the destination.
  int copy(int instruction);
  // Copies the stores and the checks, in their order, with all that they need.
  void copy_effects();
  // Ends the destination with the source's yields.
  void copy_yields();
  // Readers of the source's `instruction` will read the destination's `replacement`.
  void replace(int instruction, int replacement) { copies_[instruction] = replacement; }

 private:
  int copy_access(int access);

  const Program& source_;
  Program& destination_;
  std::map<int, int> copies_;
};

// Appends the instruction, and returns its number.
int append(Program& program, Instruction instruction);

// A program with the same space and groups, and no instructions.
Program with_space_of(const Program& program);

// Only what the stores, the checks and the yields need.
Program without_dead_code(const Program& old);

// The operand program that computes the transposed operand.
Program transposed(Program program);

// The access of an operand program that yields a load as it is, and so is a view of memory.
std::optional<Access> only_load_of(const Program& program);

// For each instruction, whether it is one of the `sources` or is computed from one.
std::vector<bool> computed_from(const Program& program, const std::vector<int>& sources);

}  // namespace rabbet::ir
