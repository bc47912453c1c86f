// Gives each lane a row of its own in a loop whose rows are shorter than a vector. One such row at
// a time would leave lanes idle, and finish each of its totals across them.
#pragma once

#include "target/target.h"

namespace rabbet::cpu {

// Gives any other kernel back as it is.
target::KernelPtr unroll_short_rows(const target::KernelPtr& kernel);

}  // namespace rabbet::cpu
