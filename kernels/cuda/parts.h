// The skeleton of a loop kernel with several parts. Each CTA looks up its part in a table, which is
// the kernel's one argument, and runs that part's program with the skeleton of a single loop.
//
// The table's words are:
//   the fault address, as in any Arguments
//   the number of parts
//   `common` constants that serve all the parts of a program
//   a heading for each part: the number of its first CTA in the low 32 bits, then 16 bits each for
//     the position of its record and the number of its program
//   a record for each part: the addresses of its buffers, then its own sizes and constants
#pragma once

#include "cuda/launch.h"

namespace rabbet::parts {

struct Part {
  int program;
  int record;
  u32 block;  // this CTA's number among those of the part
};

template <int common, class Table>
RABBET_FUNCTION Part find_part(const Table& table) {
  int low = 2 + common;
  int high = low + static_cast<int>(table.word[1]);
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (static_cast<u32>(table.word[middle]) <= blockIdx.x) {
      low = middle;
    } else {
      high = middle;
    }
  }
  const u64 heading = table.word[low];
  return {static_cast<int>(heading >> 48), static_cast<int>(heading >> 32 & 0xffff),
          blockIdx.x - static_cast<u32>(heading)};
}

}  // namespace rabbet::parts
