// Checks what Graph::add cannot see as it appends one node.
#pragma once

#include "ir/graph.h"

namespace rabbet::ir {

// Throws Error unless outputs, updates, origins and size variables all refer to things that exist,
// and each update fits an input that is updated once.
void verify(const Graph& graph);

}  // namespace rabbet::ir
