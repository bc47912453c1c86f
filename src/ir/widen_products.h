// Writes products of i8 and fp8 as products of wider floats, for a device that lacks them.
#pragma once

#include <vector>

#include "ir/builder.h"

namespace rabbet::ir {

// The results of an 8-bit `product` whose operands are in the builder's graph. They are multiplied
// in `wide`, bf16 or f32, or with scales in f32. Integer results stay exact.
std::vector<ValueId> multiply_widened(Builder& build, const Node& product, DType wide);

// Repeats each scale for every element of its block. `axis` is that of K in `operand`.
ValueId spread_scales(Builder& build, ValueId scales, ValueId operand, int axis);

// The graph with each 8-bit product multiplied in bf16.
Graph widen_products(const Graph& graph);

}  // namespace rabbet::ir
