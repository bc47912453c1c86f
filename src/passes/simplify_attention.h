// Rewrites other spellings of attention into the one that the planner makes a single kernel.
//
//   softmax(x - max(x))                       softmax(x)
//   softmax(concat(x, sinks)), less the sinks  x's weights, with the sinks in the totals
//   a test of a softmax for NaN or infinity   a test of the row's total
//   zeros put where a mask gave -inf          zeros for the rows that it hides wholly
//   rows permuted before the second product   the product's rows permuted
//   16-bit operands widened for the scores    a 16-bit product with an fp32 result
//
// Results change only by rounding.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

// Takes a simplified graph, and leaves one.
ir::Graph simplify_attention(ir::Graph graph);

}  // namespace rabbet::passes
