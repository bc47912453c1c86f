// Runs a plan's kernels by their definition in ir/kernel.h, with no target, so that the planner can
// be tested on thousands of graphs without compiling anything.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "fusion/split.h"
#include "interpreter/interpreter.h"

namespace rabbet::fusion {

struct Planned {
  ir::Graph graph;  // after the passes
  Schedule schedule;

  std::vector<const RegionStep*> regions() const;
  // The kernels of all regions, in order. A rule's block is left out where it does not apply.
  std::vector<ir::Kernel> kernels(const SplitRule& rule = {}) const;
};

// The forms that the planner can make, but for an online softmax, which would take the place of
// most reducing links.
inline const std::vector<ir::Form> all_forms{ir::Form::operand_program, ir::Form::chain,
                                             ir::Form::reducing_link, ir::Form::loop_parts,
                                             ir::Form::segments};

Planned plan(const ir::Graph& graph, const std::vector<ir::Form>& forms = {});
Planned plan(std::string_view text);

// Empty if the plan gives the interpreter's outputs and updates under every kind of split, with
// regions formed with these forms and with none. It also fails on an access out of bounds, a read
// of what was never written, a race within a kernel, and tasks, a schedule or a kernel that a
// verifier rejects.
std::string disagreement(const ir::Graph& graph, const std::vector<interpreter::Tensor>& inputs,
                         const std::vector<ir::Form>& forms = all_forms);
std::string disagreement(const ir::Graph& graph);

}  // namespace rabbet::fusion
