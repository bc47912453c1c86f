// How the products of attention's backward pass become chains.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "fusion/simulate.h"
#include "ir/builder.h"

namespace rabbet::fusion {
namespace {

using ir::Form;
using ir::ValueId;
using testing::ElementsAre;

const std::vector<Form> hopper_forms{Form::online_softmax, Form::side_products};

enum class Mask { none, causal, padding };

struct Backward {
  int queries = 5, keys = 7;
  int key_size = 8, value_size = 8;
  Mask mask = Mask::none;
  int samples = 2;                       // and heads of each
  bool keys_as_autograd_has_it = false;  // (q.T @ gradient).T
  bool returns_score_gradient = false;
  DType dtype = DType::bf16;

  ir::Graph graph() const {
    ir::Graph graph;
    ir::Builder b(graph);
    const int batch = samples * samples;
    // The heads of a sample lie side by side, so no strides describe them as one batch.
    const auto heads = [&](const char* name, int length, int size) {
      const ValueId tokens = b.input(name, dtype, {samples, length, samples, size});
      return b.reshape(b.permute(tokens, {0, 2, 1, 3}), {batch, length, size});
    };
    const ValueId q = heads("q", queries, key_size);
    const ValueId k = heads("k", keys, key_size);
    const ValueId v = heads("v", keys, value_size);
    const ValueId gradient = heads("gradient", queries, value_size);
    ValueId scores =
        b.mul(b.matmul(q, b.transpose(k), DType::f32), b.constant(DType::f32, 0.125 / key_size));
    if (mask != Mask::none) {
      const ValueId last =
          mask == Mask::causal ? b.unsqueeze(b.iota(queries), 1) : b.input("last", DType::i64, {1});
      scores = b.select(b.map(MapOp::le, {b.iota(keys), last}), scores,
                        b.constant(DType::f32, -std::numeric_limits<double>::infinity()));
    }
    const ValueId centre = b.input("centre", DType::f32, {batch, queries, 1});
    const ValueId weights = b.map(MapOp::exp, {b.sub(scores, centre)});
    const ValueId mean = b.input("mean", DType::f32, {batch, queries, 1});
    const ValueId of_weights = b.matmul(gradient, b.transpose(v), DType::f32);
    const ValueId of_scores = b.convert(b.mul(weights, b.sub(of_weights, mean)), dtype);
    graph.outputs = {b.matmul(of_scores, k),
                     keys_as_autograd_has_it ? b.transpose(b.matmul(b.transpose(q), of_scores))
                                             : b.matmul(b.transpose(of_scores), q),
                     b.matmul(b.transpose(b.convert(weights, dtype)), gradient)};
    if (returns_score_gradient) {
      graph.outputs.push_back(of_scores);
    }
    return graph;
  }

  // Once the simulator has agreed with the interpreter.
  std::vector<ir::Kernel> kernels() const {
    const ir::Graph whole = graph();
    EXPECT_EQ(disagreement(whole, interpreter::random_inputs(whole, 1), hopper_forms), "");
    return plan(whole, hopper_forms).kernels({.forms = hopper_forms});
  }

  // For each chain, how many products come before its weights and how many after.
  std::vector<std::pair<int, int>> chains() const {
    std::vector<std::pair<int, int>> counts;
    for (const ir::Kernel& kernel : kernels()) {
      if (!kernel.links.empty()) {
        counts.emplace_back(1 + std::ssize(kernel.links[0].part.side_products),
                            1 + std::ssize(kernel.parts[0].side_products));
      }
    }
    std::ranges::sort(counts);
    return counts;
  }
};

TEST(RecomputedWeights, MakeTwoKernelsThatReadTheHeadsInPlace) {
  EXPECT_EQ(Backward().kernels().size(), 2);
  EXPECT_THAT(Backward().chains(), ElementsAre(std::pair(2, 1), std::pair(2, 2)));
}

TEST(RecomputedWeights, MayBeARightOperand) {
  EXPECT_THAT(Backward{.keys_as_autograd_has_it = true}.chains(),
              ElementsAre(std::pair(2, 1), std::pair(2, 2)));
}

TEST(RecomputedWeights, AreComputedForEachOfTwoResultsThatCannotShareAKernel) {
  for (const Backward& backward :
       {Backward{.value_size = 16}, {.key_size = 136, .value_size = 136, .samples = 1}}) {
    EXPECT_THAT(backward.chains(), ElementsAre(std::pair(1, 1), std::pair(2, 1), std::pair(2, 1)));
  }
}

TEST(RecomputedWeights, AreStoredOnlyWhereSomethingElseReadsThem) {
  EXPECT_THAT(Backward{.returns_score_gradient = true}.chains(), ElementsAre(std::pair(2, 2)));
}

TEST(RecomputedWeights, PassOverWhatAMaskHides) {
  for (const Backward& backward :
       {Backward{129, 130, 2, 2, Mask::causal, 1}, Backward{3, 260, 2, 2, Mask::padding, 1}}) {
    int masked = 0;
    for (const ir::Kernel& kernel : backward.kernels()) {
      masked += kernel.product && kernel.product->visited_k ? 1 : 0;
    }
    EXPECT_EQ(masked, 2);
  }
}

TEST(RecomputedWeights, AreNotComputedTwiceInFp32) {
  int products = 0;
  for (const ir::Kernel& kernel : Backward{.dtype = DType::f32}.kernels()) {
    products += kernel.product ? std::ssize(kernel.parts) + std::ssize(kernel.links) : 0;
  }
  EXPECT_EQ(products, 5);
}

}  // namespace
}  // namespace rabbet::fusion
