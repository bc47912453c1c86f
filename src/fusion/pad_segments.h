// Writes a segmented product as a plain one, for a library or a target that has no segments.
//
// Each segment is padded to whole blocks of about the mean segment's length, so there are at most
// twice as many blocks as segments. The operands are gathered into a batch of those blocks.
#pragma once

#include "ir/graph.h"

namespace rabbet::fusion {

// The region's graph with no segmented product left.
ir::Graph pad_segments(const ir::Graph& graph);

}  // namespace rabbet::fusion
