// Follows views back to the value that they look at.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace rabbet::ir {

// Whether the node is an input, a store or a call.
bool has_own_memory(const Node& node);

// The value at the start of the chain of views that ends in this one.
ValueId base_of(const Graph& graph, ValueId value);

// The constant that this value is a view of, or null.
const Constant* constant_of(const Graph& graph, ValueId value);

// The last reshape on the way to this value that no strides describe, if there is one. A base that
// is computed counts as contiguous, and so does the result of each such reshape.
std::optional<ValueId> last_copy(const Graph& graph, ValueId value);

// Whether the node's operands matter as memory, and not only as values: those of an as_strided,
// and of a call that may alias them.
bool reads_memory(const Node& node);

}  // namespace rabbet::ir
