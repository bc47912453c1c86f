// What a product's dtype implies, and where a graph's Contract keeps its scales.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

// The elements of K in a *block*: they share a scale, and their fp8 sum may lose precision before
// it is added to an f32 one. The last block may be short.
inline constexpr std::int64_t scale_block = 128;

inline bool is_fp8(DType dtype) {
  return dtype == DType::f8e4m3 || dtype == DType::f8e5m2;
}

// What the terms of a product of such operands are summed in.
inline DType accumulator_type(DType operands) {
  return operands == DType::i8 ? DType::i32 : compute_type(operands);
}

// The dtype of a product's result unless another is asked for.
inline DType default_product_type(DType operands) {
  return byte_size(operands) == 1 ? accumulator_type(operands) : operands;
}

// Whether the node is a product of i8 or fp8.
bool is_eight_bit_product(const Graph& graph, const Node& node);

// The left operand's scales and those of one right operand; none if the product is not scaled.
std::vector<ValueId> scales_of(const Node& product, std::size_t member);

// The product with only one of its right operands, and no results yet.
Node member_of(const Node& product, std::size_t member);

// The inverse: one product of members that have the same left operand, scales, segments and
// accumulation.
Node join_members(const std::vector<Node>& members);

}  // namespace rabbet::ir
