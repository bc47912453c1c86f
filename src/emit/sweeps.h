// Cuts a program into sweeps, its passes over the values of a reduction group: decides in which one
// each instruction runs, and what passes between them.
#pragma once

#include <vector>

#include "ir/kernel.h"

namespace rabbet::emit {

// One line of a generated `run` or `finish`: an instruction, and where its value comes from.
struct Line {
  enum class Source { computed, carry, shared };
  int instruction;
  Source source;
};

struct Sweep {
  std::vector<Line> run;       // for each run, operands first
  std::vector<int> carried;    // then written to the Carry
  std::vector<int> totals;     // the reductions that it feeds
  std::vector<int> sorts;      // the argsorts that it feeds, which its `finish` carries out
  std::vector<int> stores;     // and last of all, its stores and its yield
  std::vector<Line> finish;    // for each group, its stores included
  std::vector<int> published;  // then written to Shared
};

struct SweepPlan {
  std::vector<Sweep> sweeps;
  // Each instruction's operands. An add with three stands for a multiply-add.
  std::vector<std::vector<int>> operands;
  std::vector<int> carry_field;   // for each instruction, or -1
  std::vector<int> field_owners;  // for each field of the Carry, an instruction that uses it
};

// `in_lanes` says which instructions vary over a run; only values that agree in it share a field.
SweepPlan plan_sweeps(const ir::Program& program, const std::vector<bool>& in_lanes, bool carry);

// The first sweep that computes, reads or stores an instruction.
int first_sweep(const SweepPlan& sweep_plan, int instruction);

}  // namespace rabbet::emit
