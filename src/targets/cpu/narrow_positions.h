// Computes with positions in 32 bits where their bounds allow it. A program with 64-bit lanes runs
// at half the width, and masks, padding and windows would otherwise all have those.
#pragma once

#include "target/target.h"

namespace rabbet::cpu {

// Instructions keep their numbers, and the kernel keeps its results.
target::KernelPtr narrow_positions(const target::KernelPtr& kernel);

}  // namespace rabbet::cpu
