// The values that random programs run on.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "interpreter/tensor.h"
#include "ir/graph.h"

namespace rabbet::random {

inline constexpr int largest_input = 2;
inline constexpr std::string_view wild_prefix = "wild";
// An i8 or u8 input whose name starts with this holds any value of its dtype.
inline constexpr std::string_view any_byte_prefix = "bytes";

// Floats are integers up to `largest_input` in magnitude, with a few NaN and infinities where the
// input's name starts with `wild_prefix`. Other integers are not negative. An input's values follow
// from its name, so a program's text is all that it takes to run it again.
std::vector<interpreter::Tensor> input_data(const ir::Graph& graph);

}  // namespace rabbet::random
