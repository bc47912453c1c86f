// Recognises nodes that compute the same thing.
#pragma once

#include <string>

#include "ir/graph.h"

namespace rabbet::passes {

// Bytes that are equal for nodes with equal operations and operands. A size that varies differs
// from a fixed one, so that a chance agreement of the two does not bring new kernels. Not for
// inputs, stores and calls, which are never merged.
std::string node_key(const ir::Node& node);

}  // namespace rabbet::passes
