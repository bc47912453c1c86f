// Moves a constant factor of a bf16 product to where it costs no pass over memory.
//
//   (c * x) @ w                  becomes  c * (x @ w)       if x is in memory in any case
//   x @ w + c * ((x @ a) @ b)    becomes  x @ w + (c * (x @ a)) @ b
//
// After the second, the two terms can share an accumulator. Results change only by rounding, since
// bf16 has the range of fp32.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

ir::Graph move_factors(ir::Graph graph);

}  // namespace rabbet::passes
