// Keeps a wide product, such as a language model's logits, from ever being in memory whole.
//
// That is possible if its elements, after any pointwise work, are only reduced or multiplied again.
// A reduction along the rows then takes a *chunk* of rows at a time. All else takes a chunk of
// columns at a time, and a product over those columns adds up its chunks in f32.
#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace rabbet::passes {

// Chunks the products of `least_columns` columns or more. It comes after `group_siblings`, which
// would put the chunks together again.
ir::Graph chunk_wide_products(ir::Graph graph, std::int64_t least_columns);

}  // namespace rabbet::passes
