// Recognises a left operand whose rows each lie somewhere in memory, or are zeros.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace rabbet::ir {

struct GatheredRows {
  int buffer;
  // Runs over [1, rows, 1], and yields an i32: where the row starts, in units of 16 bytes, or -1
  // for a row of zeros. It raises the faults of the operand's program.
  Program places;
};

// Nothing unless the kernel's left operand is a program that only picks whole rows of 16-bit
// elements, each contiguous, aligned to 16 bytes, and of a fixed multiple of 16 bytes long.
std::optional<GatheredRows> gathered_rows(const Kernel& kernel);

}  // namespace rabbet::ir
