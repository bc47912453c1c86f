#include "fusion/split_k.h"

#include <algorithm>
#include <vector>

#include "ir/products.h"
#include "ir/replace_products.h"
#include "ir/segments.h"

namespace rabbet::fusion {
namespace {

using ir::ValueId;

bool is_product(const ir::Node& node) {
  return node.as<ir::Contract>() != nullptr;
}

// Returns the results of `product`, whose operands are in the builder's graph.
std::vector<ValueId> multiply_in_pieces(ir::Builder& build, const ir::Node& product,
                                        std::int64_t pieces) {
  const Shape left = build.shape(product.operands[0]);
  const Size piece = left[2] / pieces;
  const DType wide = ir::accumulator_type(build.dtype(product.operands[0]));
  std::vector<ValueId> operands{
      build.permute(build.reshape(product.operands[0], {left[1], pieces, piece}), {1, 0, 2})};
  for (auto right = product.operands.begin() + 1; right != product.operands.end(); ++right) {
    operands.push_back(build.reshape(*right, {pieces, piece, build.extent(*right, 2)}));
  }
  const std::vector<DType>& dtypes = product.as<ir::Contract>()->dtypes;
  ir::Contract in_pieces = *product.as<ir::Contract>();
  std::ranges::fill(in_pieces.dtypes, wide);
  const ir::NodeId partial = build.graph().add(in_pieces, operands, product.origin);
  std::vector<ValueId> results = build.graph().node(partial).results;
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = build.convert(build.sum(results[i], {0}, true), dtypes[i]);
  }
  return results;
}

// Whether the node sums over its operand's first axes, which have `k` elements together.
bool sums_over(const ir::Graph& graph, const ir::Node& node, const Size& k) {
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || reduce->kind != ReduceKind::sum || reduce->block != 0) {
    return false;
  }
  const Shape& shape = graph.shape(node.operands[0]);
  return element_count(Shape(shape.begin(), shape.begin() + reduce->axes.back() + 1)) == k &&
         element_count(shape) == k * element_count(graph.shape(node.results[0]));
}

ValueId sum_in_pieces(ir::Builder& build, ValueId operand, const ir::Type& result,
                      std::int64_t pieces) {
  const Size columns = element_count(result.shape);
  const Size piece = element_count(build.shape(operand)) / columns / pieces;
  const ValueId terms = build.reshape(build.widen(operand), {pieces, piece, columns});
  const ValueId total = build.sum(build.sum(terms, {1}, true), {0}, true);
  return build.convert(build.reshape(total, result.shape), result.dtype);
}

}  // namespace

Refusable<ir::Graph> split_k(const ir::Graph& graph, std::int64_t pieces) {
  if (std::ranges::count_if(graph.nodes(), is_product) != 1 || ir::has_segments(graph)) {
    return refuse("K is split only in a region with one product, which has no segments");
  }
  const ir::Node& product = *std::ranges::find_if(graph.nodes(), is_product);
  if (product.as<ir::Contract>()->scaled) {
    return refuse("a product with scales for blocks of K is not split");
  }
  const Shape& left = graph.shape(product.operands[0]);
  if (left[0] != 1 || !divides(pieces, left[2])) {
    return refuse("the product has a batch, or its K has no {} equal pieces", pieces);
  }
  const auto is_split = [&](const ir::Node& node) {
    return is_product(node) || sums_over(graph, node, left[2]);
  };
  return ir::replace_nodes(graph, is_split, [&](ir::Builder& build, const ir::Node& node) {
    return is_product(node) ? multiply_in_pieces(build, node, pieces)
                            : std::vector{sum_in_pieces(build, node.operands[0],
                                                        graph.type(node.results[0]), pieces)};
  });
}

}  // namespace rabbet::fusion
