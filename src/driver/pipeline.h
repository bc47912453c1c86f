// The whole compiler, from a graph to a plan.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "ir/graph.h"
#include "rabbet/compile.h"
#include "runtime/plan.h"
#include "tune/compilation.h"

namespace rabbet::driver {

// All that a plan assumes about a call.
struct Signature {
  std::span<const std::int64_t> sizes;  // one for each size variable
  std::span<const int> alignments;      // of each input; empty keeps those in the graph
  bool inputs_overlap = false;          // an updated input may share memory with another
};

struct Planned {
  std::shared_ptr<const runtime::Plan> plan;
  bool provisional = false;  // it would have been tuned had a stream not been in capture
};

// The target is the compilation's, whatever the options say.
Planned make_plan(const ir::Graph& graph, const Signature& signature, const Options& options,
                  tune::Compilation& compilation);

}  // namespace rabbet::driver
