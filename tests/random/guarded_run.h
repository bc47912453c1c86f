// Runs a plan in memory that shows stray reads and writes.
#pragma once

#include <vector>

#include "interpreter/tensor.h"
#include "ir/graph.h"
#include "rabbet/compile.h"
#include "runtime/device.h"

namespace rabbet::random {

// Returns the outputs, then the inputs as the run left them. All other bytes around and between
// their elements start as NaN; throws Error if one has changed. The device must be active.
// A step runs in place wherever the plan offers that.
std::vector<interpreter::Tensor> run_guarded(const Executable& plan, const ir::Graph& graph,
                                             const std::vector<interpreter::Tensor>& inputs,
                                             const runtime::Device& device, int threads);

}  // namespace rabbet::random
