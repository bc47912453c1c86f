// Puts loop kernels together as the parts of one, and takes such a kernel apart.
#pragma once

#include <vector>

#include "ir/kernel.h"

namespace rabbet::ir {

// A loop kernel whose buffers are some of a longer list.
struct BoundLoop {
  Kernel kernel;
  std::vector<int> buffers;  // the position in that list of each of the kernel's buffers
};

// One kernel with the parts of all the loops, in order. It is named after its longest program.
BoundLoop join_loops(std::vector<BoundLoop> loops);

// Each part of a loop kernel as a kernel of its own, bound to the buffers of the whole.
std::vector<BoundLoop> separate_parts(const Kernel& kernel);

// Whether a loop kernel with several parts may have this program as one of them. Its reductions, if
// it has any, must run along the columns of a single row, or down whole columns.
bool can_be_loop_part(const Program& program);

}  // namespace rabbet::ir
