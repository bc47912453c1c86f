// Rewrites an operand program to take fewer instructions for each lane. It is evaluated again for
// every tile, and its result keeps at most 11 bits.
#pragma once

#include "ir/kernel.h"

namespace rabbet::cuda {

// `exp` becomes `exp2` of a product, and a comparison of the column with one index for the whole
// run becomes a comparison of the lane's number in 32 bits.
ir::Program shorten_program(const ir::Kernel& kernel, const ir::Program& program, int width);

}  // namespace rabbet::cuda
