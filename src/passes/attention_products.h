// Finds the products of each attention, which other passes must leave in a form that can chain.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace rabbet::passes {

enum class AttentionRole {
  none,
  // Pointwise work takes its result to a maximum and, through an exponential, to another product.
  scores,
  // That other product.
  values,
  // It gives or reads weights that are computed again (recomputed_weights.h).
  recomputed,
};

struct AttentionPair {
  ir::NodeId scores, values;
};

// One for each product of values. If several products give its scores, it is paired with one.
std::vector<AttentionPair> attention_pairs(const ir::Graph& graph);

// One for each node.
std::vector<AttentionRole> attention_products(const ir::Graph& graph);

}  // namespace rabbet::passes
