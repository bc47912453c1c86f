// The condition for a loop over a product's stored operand to run inside the product's kernel.
#pragma once

#include "ir/kernel.h"

namespace rabbet::ir {

// Whether the part's operand loop is all that `OperandLoop` asks for.
bool sums_operand(const Kernel& kernel, const Part& part);

}  // namespace rabbet::ir
