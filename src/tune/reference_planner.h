// The tuner checks choices with graphs of its own, which go through the compiler like any other.
#pragma once

#include <memory>
#include <vector>

#include "ir/graph.h"
#include "runtime/plan.h"
#include "target/target.h"

namespace rabbet::tune {

// Plans without measuring, and leaves products unfused.
class ReferencePlanner {
 public:
  virtual ~ReferencePlanner() = default;

  // What `plan` will compile, so that it can join a larger batch first.
  virtual std::vector<target::Source> sources(const ir::Graph& graph) const = 0;
  virtual std::shared_ptr<const runtime::Plan> plan(const ir::Graph& graph) const = 0;
};

}  // namespace rabbet::tune
