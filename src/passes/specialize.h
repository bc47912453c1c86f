// Turns a graph with size variables into the graph of one call.
#pragma once

#include <cstdint>
#include <span>

#include "ir/graph.h"
#include "support/size_trace.h"

namespace rabbet::passes {

// `sizes` has a value for each size variable; sizes that vary keep their mark. `alignments` has
// one entry in bytes for each input, or is empty to keep those in the graph. Throws Error if the
// graph's shapes do not fit together at these sizes.
ir::Graph specialize(const ir::Graph& graph, std::span<const std::int64_t> sizes,
                     std::span<const int> alignments = {});

// The same, with the trace's values and with sizes that it follows.
ir::Graph specialize(const ir::Graph& graph, const SizeTrace& trace,
                     std::span<const int> alignments);

}  // namespace rabbet::passes
