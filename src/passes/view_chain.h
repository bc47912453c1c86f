// Follows views back to the value that they look at.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace rabbet::passes {

// Whether the node is an input, a store or a call.
bool has_own_memory(const ir::Node& node);

// The value at the start of the chain of views that ends in this one.
ir::ValueId base_of(const ir::Graph& graph, ir::ValueId value);

// The constant that this value is a view of, or null.
const ir::Constant* constant_of(const ir::Graph& graph, ir::ValueId value);

// The last reshape on the way to this value that no strides describe, if there is one. A base that
// is computed counts as contiguous, and so does the result of each such reshape.
std::optional<ir::ValueId> last_copy(const ir::Graph& graph, ir::ValueId value);

// Whether the node's operands matter as memory, and not only as values: those of an as_strided,
// and of a call that may alias them.
bool reads_memory(const ir::Node& node);

}  // namespace rabbet::passes
