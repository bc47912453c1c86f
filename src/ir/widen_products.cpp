#include "ir/widen_products.h"

#include "ir/products.h"
#include "ir/replace_products.h"

namespace rabbet::ir {
namespace {

// An f32 holds every sum of this many products of two i8, since none exceeds 2^24.
constexpr std::int64_t longest_exact_k = 1024;

std::vector<ValueId> multiply(Builder& build, const std::vector<ValueId>& operands,
                              const std::vector<DType>& dtypes, int origin) {
  Graph& graph = build.graph();
  return graph.node(graph.add(Contract{dtypes}, operands, origin)).results;
}

// Moves pieces of K, which is at `axis`, into the batch.
ValueId in_pieces(Builder& build, ValueId operand, int axis, const Size& pieces) {
  Shape shape = build.shape(operand);
  const Size missing = pieces * longest_exact_k - shape[axis];
  if (missing > 0) {
    operand = build.pad(operand, axis, 0, missing);
  }
  shape[axis] = longest_exact_k;
  Shape cut = shape;
  cut.insert(cut.begin() + axis, pieces);
  shape[0] = shape[0] * pieces;
  return build.reshape(build.transpose(build.reshape(operand, cut), 1, axis), shape);
}

std::vector<ValueId> multiply_integers(Builder& build, std::vector<ValueId> operands, int origin) {
  const Shape left = build.shape(operands[0]);
  const Size pieces = ceil_div(left[2], longest_exact_k);
  const bool is_cut = pieces > 1;
  for (std::size_t i = 0; is_cut && i < operands.size(); ++i) {
    operands[i] = in_pieces(build, operands[i], i == 0 ? 2 : 1, pieces);
  }
  std::vector<ValueId> results =
      multiply(build, operands, std::vector(operands.size() - 1, DType::f32), origin);
  for (ValueId& result : results) {
    result = build.cast(result, DType::i32);
    if (is_cut) {
      const Shape apart{left[0], pieces, left[1], build.extent(result, 2)};
      result = build.sum(build.reshape(result, apart), {1});
    }
  }
  return results;
}

}  // namespace

ValueId spread_scales(Builder& build, ValueId scales, ValueId operand, int axis) {
  Shape whole = build.shape(scales);
  Shape repeated = whole;
  repeated.insert(repeated.begin() + axis + 1, scale_block);
  whole[axis] = whole[axis] * scale_block;
  const ValueId spread = build.expand(build.unsqueeze(scales, axis + 1), repeated);
  return build.slice(build.reshape(spread, whole), axis, 0, build.extent(operand, axis));
}

std::vector<ValueId> multiply_widened(Builder& build, const Node& product, DType wide) {
  const auto& contract = std::get<Contract>(product.operation);
  const std::size_t matrices = 1 + contract.dtypes.size();
  std::vector<ValueId> operands;
  for (std::size_t i = 0; i < matrices; ++i) {
    ValueId operand = build.convert(product.operands[i], contract.scaled ? DType::f32 : wide);
    if (contract.scaled) {
      const ValueId scales = product.operands[matrices + i];
      operand = build.mul(operand, spread_scales(build, scales, operand, i == 0 ? 2 : 1));
    }
    operands.push_back(operand);
  }
  return build.dtype(product.operands[0]) == DType::i8
             ? multiply_integers(build, std::move(operands), product.origin)
             : multiply(build, operands, contract.dtypes, product.origin);
}

Graph widen_products(const Graph& graph) {
  return replace_products(graph, [](Builder& build, const Node& product) {
    Graph& widened = build.graph();
    if (is_eight_bit_product(widened, product)) {
      return multiply_widened(build, product, DType::bf16);
    }
    return widened.node(widened.add(product.operation, product.operands, product.origin)).results;
  });
}

}  // namespace rabbet::ir
