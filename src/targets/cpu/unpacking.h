// Rewrites the operand programs that unpack quantized weights into forms that suit vectors.
#pragma once

#include <span>

#include "ir/kernel.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

// Cycles for one element of an operand program, if its runs go along its columns.
double element_cycles(const ir::Kernel& kernel, const ir::Program& program, const Machine& machine);

// The product and its parts belong to the kernel. No operand's values change, but K may come in
// another order, which is the same in all of them.
void suit_unpacking_to_vectors(const ir::Kernel& kernel, ir::Product& product,
                               std::span<ir::Part> parts, const Machine& machine);

}  // namespace rabbet::cpu
