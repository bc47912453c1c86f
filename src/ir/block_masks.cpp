#include "ir/block_masks.h"

#include <algorithm>

#include "ir/applies.h"
#include "ir/scalar_operations.h"
#include "ir/view_chain.h"

namespace rabbet::ir {
namespace {

bool numbers_blocks(const Graph& graph, ValueId index) {
  const Node& quotient = graph.producer(base_of(graph, index));
  if (!applies(quotient, MapOp::div)) {
    return false;
  }
  const Constant* divisor = constant_of(graph, quotient.operands[1]);
  return graph.producer(base_of(graph, quotient.operands[0])).as<Iota>() != nullptr &&
         divisor != nullptr && divides(mask_block, std::get<Size>(divisor->value));
}

// A vector that is broadcast to a mask is no part of it, and neither is a bias with many values.
bool continues_mask(const Graph& graph, const Node& node) {
  const Shape& shape = graph.shape(node.results[0]);
  if (node.as_view<Expand>() != nullptr) {
    const Shape& source = graph.shape(node.operands[0]);
    return shape.size() >= 2 && std::equal(shape.end() - 2, shape.end(), source.end() - 2);
  }
  if (node.as<Map>() == nullptr && node.as<Gather>() == nullptr) {
    return node.as<View>() != nullptr;
  }
  const auto is_constant = [&](ValueId value) { return constant_of(graph, value) != nullptr; };
  return !is_float(graph.dtype(node.results[0])) ||
         (node.as<Map>() != nullptr && changes_dtype(node.as<Map>()->op)) ||
         (applies(node, MapOp::select) &&
          std::all_of(node.operands.begin() + 1, node.operands.end(), is_constant));
}

}  // namespace

bool is_spread_over_blocks(const Graph& graph, ValueId value) {
  const Node& gather = graph.producer(base_of(graph, value));
  return gather.as<Gather>() != nullptr &&
         std::all_of(gather.operands.begin() + 1, gather.operands.end(),
                     [&](ValueId index) { return numbers_blocks(graph, index); });
}

std::vector<bool> summarized_masks(const Graph& graph) {
  std::vector<bool> is_reached(graph.value_count());
  std::vector<bool> found(graph.value_count());
  for (ValueId value = graph.value_count(); value-- > 0;) {
    const Node& node = graph.producer(value);
    if (applies(node, MapOp::select) && constant_of(graph, node.operands[1]) != nullptr &&
        is_spread_over_blocks(graph, node.operands[0])) {
      found[value] = true;
      is_reached[node.operands[0]] = is_reached[node.operands[2]] = true;
    } else if (is_reached[value] && continues_mask(graph, node)) {
      found[value] = true;
      const int skipped = node.as<Gather>() != nullptr ? 1 : 0;
      std::for_each(node.operands.begin() + skipped, node.operands.end(),
                    [&](ValueId operand) { is_reached[operand] = true; });
    }
  }
  return found;
}

}  // namespace rabbet::ir
