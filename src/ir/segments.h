// Segmented products: those whose rows, or whose K, are cut into segments on the device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

// Whether the node is a product with segments, and whether it is one without.
bool is_segmented(const Node& node);
bool is_plain_product(const Node& node);

bool has_segments(const Graph& graph);

// The rows or the K that a segmented product cuts.
Size segmented_extent(const Graph& graph, const Node& product);

// Where each segment starts, and then where the last one ends. Any `ends` give bounds that ascend
// within [0, extent]: an end counts as no less than those before it, and no more than the extent.
std::vector<std::int64_t> segment_bounds(std::span<const std::int64_t> ends, std::int64_t extent);

}  // namespace rabbet::ir
