#include "ir/segments.h"

#include <algorithm>

namespace rabbet::ir {

bool is_segmented(const Node& node) {
  const auto* contract = node.as<Contract>();
  return contract != nullptr && contract->segmented != Segmented::none;
}

bool is_plain_product(const Node& node) {
  return node.as<Contract>() != nullptr && !is_segmented(node);
}

bool has_segments(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), is_segmented);
}

Size segmented_extent(const Graph& graph, const Node& product) {
  const bool cuts_rows = product.as<Contract>()->segmented == Segmented::rows;
  return graph.shape(product.operands.front())[cuts_rows ? 1 : 2];
}

std::vector<std::int64_t> segment_bounds(std::span<const std::int64_t> ends, std::int64_t extent) {
  std::vector<std::int64_t> bounds{0};
  for (const std::int64_t end : ends) {
    bounds.push_back(std::clamp(end, bounds.back(), extent));
  }
  return bounds;
}

}  // namespace rabbet::ir
