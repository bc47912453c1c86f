// The types that an operation gives, and the rules that its operands must meet.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

inline constexpr int max_rank = 64;

// Throws Error for a negative extent, or too many axes or elements.
void check_shape(const Shape& shape);

// Throws Error that begins with the operation's name.
std::vector<Type> infer_types(const Graph& graph, const Operation& operation,
                              const std::vector<ValueId>& operands);

// Such as "f32[8, 64]".
std::string to_string(const Type& type);

}  // namespace rabbet::ir
