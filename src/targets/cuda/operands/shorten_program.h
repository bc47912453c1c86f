// Rewrites an operand program to take fewer instructions for each lane. It is evaluated again for
// every tile, and its result keeps at most 11 bits.
#pragma once

#include "ir/kernel.h"

namespace rabbet::cuda {

// Small codes are scaled two at a time in 16 bits, where eager has those. Any other quantized value
// is not rounded to 16 bits before it is scaled. `exp` becomes `exp2` of a product. A comparison of
// the column with one index for the whole run becomes a comparison of the lane's number in 32 bits.
ir::Program shorten_program(const ir::Kernel& kernel, const ir::Program& program, int width);

}  // namespace rabbet::cuda
