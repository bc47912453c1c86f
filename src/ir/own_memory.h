// Tells how and where a value lies in memory, for the values whose memory the graph fixes.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/layout.h"

namespace rabbet::ir {

// The layout of an input, a store or a call's result; other values have no memory of their own.
std::optional<Layout> own_layout(const Graph& graph, ValueId value);

// Whether the value is an input or a call's result that stays in CPU memory.
bool is_on_host(const Graph& graph, ValueId value);

}  // namespace rabbet::ir
