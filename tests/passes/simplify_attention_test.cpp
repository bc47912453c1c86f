#include "passes/simplify_attention.h"

#include <gtest/gtest.h>

#include <functional>
#include <limits>

#include "ir/builder.h"
#include "passes/attention_products.h"
#include "passes/check.h"
#include "passes/simplify.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

// The weights of 2 heads of 3 queries over 5 keys, from their scores.
using Weights = std::function<ValueId(ir::Builder&, ValueId)>;

ir::Graph attention(const Weights& weights_of, DType operands = DType::f32) {
  ir::Graph graph;
  ir::Builder b(graph);
  const ValueId queries = b.widen(b.input("q", operands, {6, 4}));
  const ValueId keys = b.widen(b.input("k", operands, {5, 4}));
  const ValueId scores = b.reshape(b.matmul(queries, b.transpose(keys)), {2, 3, 5});
  const ValueId weights = b.reshape(b.convert(weights_of(b, scores), operands), {6, 5});
  graph.outputs = {b.matmul(weights, b.input("v", operands, {5, 4}))};
  return simplify(std::move(graph));
}

ir::Graph rewritten(const ir::Graph& graph) {
  ir::Graph result = simplify_attention(graph);
  expect_same_values(graph, result);
  return result;
}

ValueId plain(ir::Builder& b, ValueId scores) {
  return b.softmax(scores);
}

ValueId less_maximum(ir::Builder& b, ValueId x) {
  return b.sub(x, b.reduce(ReduceKind::max, x, {2}, true));
}

TEST(SimplifyAttention, LeavesThePlainFormAlone) {
  const ir::Graph graph = attention(plain);
  EXPECT_EQ(canonical_text(rewritten(graph)), canonical_text(graph));
}

TEST(SimplifyAttention, TakesOneMaximumForTwo) {
  const auto weights = [](ir::Builder& b, ValueId x) { return b.softmax(less_maximum(b, x)); };
  EXPECT_EQ(count_nodes(rewritten(attention(weights)), "max"), 1);
}

TEST(SimplifyAttention, KeepsARoundingBetweenTwoMaxima) {
  const auto weights = [](ir::Builder& b, ValueId x) {
    return b.softmax(b.widen(b.cast(less_maximum(b, x), DType::bf16)));
  };
  EXPECT_EQ(count_nodes(rewritten(attention(weights)), "max"), 2);
}

TEST(SimplifyAttention, PutsSinksInTheTotals) {
  const auto weights = [](ir::Builder& b, ValueId x) {
    const ValueId both = b.concat({b.input("sinks", DType::f32, {2, 3, 2}), x}, 2);
    return b.slice(b.softmax(both), 2, 2, 5);
  };
  const ir::Graph result = rewritten(attention(weights));
  EXPECT_EQ(count_nodes(result, "concat"), 0);
  EXPECT_EQ(attention_pairs(result).size(), 1);
}

TEST(SimplifyAttention, ZeroesOnlyWhatTheSameMaskHasHidden) {
  for (const bool is_same_mask : {false, true}) {
    const auto weights = [&](ir::Builder& b, ValueId x) {
      const ValueId first = b.input("first", DType::boolean, {3, 5});
      const ValueId second = b.input("second", DType::boolean, {3, 5});
      const ValueId nothing = b.constant(DType::f32, -std::numeric_limits<double>::infinity());
      const ValueId softmax = b.softmax(b.select(first, nothing, x));
      return b.select(is_same_mask ? first : second, b.constant(DType::f32, 0.0), softmax);
    };
    EXPECT_EQ(count_nodes(rewritten(attention(weights)), "min"), is_same_mask ? 1 : 0);
  }
}

TEST(SimplifyAttention, PermutesRowsAfterTheProduct) {
  const ir::Graph graph = attention([](ir::Builder& b, ValueId x) {
    return b.permute(b.softmax(x), {1, 0, 2});
  });
  EXPECT_TRUE(attention_pairs(graph).empty());
  EXPECT_EQ(attention_pairs(rewritten(graph)).size(), 1);
}

TEST(SimplifyAttention, MultipliesWidenedOperandsAsTheyWere) {
  const ir::Graph result = rewritten(attention(plain, DType::bf16));
  const ir::Node& scores = result.node(attention_pairs(result).at(0).scores);
  EXPECT_EQ(result.dtype(scores.operands[0]), DType::bf16);
  EXPECT_EQ(result.dtype(scores.results[0]), DType::f32);
}

}  // namespace
}  // namespace rabbet::passes
