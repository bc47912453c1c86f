// Cuts a segmented product into blocks of rows, once a launch can read where its segments end.
#pragma once

#include <span>
#include <vector>

#include "targets/cpu/product_parameters.h"

namespace rabbet::cpu {

// Rows of a product's results that one pair of matrices gives. With no K they are zeros.
struct SegmentBlock {
  Count batch, right_batch;
  Range rows, k;
};

// No block has more than the rows of a work item.
std::vector<SegmentBlock> cut_segments(const ChainParameters& chain,
                                       const SegmentParameters& segments,
                                       std::span<void* const> buffers);

}  // namespace rabbet::cpu
