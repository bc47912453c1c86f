// Cuts a failing program down to what makes it fail.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace rabbet::random {

// Drops outputs and updates, ends the program earlier and starts it later from a new input, for as
// long as `fails` holds. Exact values stay exact, so a correct program never starts to fail.
ir::Graph shrink(ir::Graph graph, const std::function<bool(const ir::Graph&)>& fails);

}  // namespace rabbet::random
