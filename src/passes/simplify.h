// Removes work that does not change a result, and writes what is left in one canonical way.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

// Applies the rules of `rules.h`, merges equal nodes (never stores or calls) and drops dead ones.
// Afterwards nothing computes with an empty tensor, no reduction runs over an extent of 1, and no
// product has K = 1 or several results. The sizes must be concrete and the outputs stored.
ir::Graph simplify(ir::Graph graph);

}  // namespace rabbet::passes
