// Finds the pieces of memory that each run of an operand program reads through one access
// (kernels/cuda/operands/footprint.h).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace rabbet::cuda {

struct Footprint {
  int element_bytes;
  int length;                        // of each piece, in elements
  std::vector<std::int64_t> starts;  // of the pieces, in elements from the first lane's
  std::vector<std::int64_t> places;  // of each lane, in the pieces laid end to end

  int bytes() const { return static_cast<int>(starts.size()) * length * element_bytes; }
  int registers() const {
    return static_cast<int>(starts.size()) * ((length * element_bytes + 3) / 4);
  }
  // Its type on the device.
  std::string text() const;
};

// Nothing unless the lanes lie at the same few distances from the first in every run of `width`
// columns. The pieces hold only elements that some lane reads.
std::optional<Footprint> find_footprint(const ir::Index& offset, const ir::KernelBuffer& buffer,
                                        int width);

}  // namespace rabbet::cuda
