// Which programs become one call of cuBLASLt, and with what arguments. No GPU is needed.
#include <gtest/gtest.h>

#include "targets/cuda/library/call.h"
#include "targets/cuda/planned.h"

namespace rabbet::cuda::testing {
namespace {

struct Layer {
  explicit Layer(DType dtype = DType::bf16) {
    const Value x = graph.input("x", dtype, {256, 64});
    product = graph.linear(x, graph.input("w", dtype, {128, 64}));
    biased = graph.add(product, graph.input("bias", dtype, {128}));
  }

  Graph graph;
  Value product, biased;
};

// Fails unless the most fused library choice has this many steps.
BlasCall library_call(const Graph& graph, std::size_t steps = 1) {
  const Planned planned(graph);
  const target::Choice& choice = planned.choice("library:");
  EXPECT_EQ(choice.steps.size(), steps);
  return *as_blas_call(*choice.steps.front().kernel);
}

TEST(Library, ARowMajorOutputSwapsTheOperands) {
  Layer layer;
  layer.graph.output(layer.biased);
  const BlasCall call = library_call(layer.graph);
  EXPECT_TRUE(call.outputs.is_row_major && call.outputs.bias && call.a.transposed);
  EXPECT_FALSE(call.b.transposed);
  EXPECT_EQ(call.outputs.d.rows.size, 128);
  EXPECT_EQ(call.outputs.d.columns.size, 256);
}

TEST(Library, BatchesThatBroadcastAndOddOffsets) {
  Graph graph;
  const Value x = graph.slice(graph.input("x", DType::f16, {70, 65}), 1, 1, 64);
  graph.output(
      graph.contract(graph.expand(x, {3, 70, 64}), graph.input("w", DType::f16, {3, 64, 72})));
  const BlasCall call = library_call(graph);
  EXPECT_EQ(call.batch.size, 3);
  EXPECT_EQ(call.b.batch_stride.size, 0);
  EXPECT_EQ(call.b.leading.size, 65);
  EXPECT_EQ(call.b.alignment, 2);
}

TEST(Library, ScalesAndAnAddend) {
  Layer layer;
  Graph& graph = layer.graph;
  const Value scaled = graph.mul(layer.product, graph.constant_like(layer.product, 0.25));
  graph.output(graph.sub(scaled, graph.input("addend", DType::bf16, {256, 128})));
  const BlasOutputs outputs = library_call(graph).outputs;
  EXPECT_EQ(outputs.alpha, 0.25);
  EXPECT_EQ(outputs.beta, -1);
}

TEST(Library, TanhGeluWithAndWithoutItsArgument) {
  for (const bool keeps_argument : {false, true}) {
    Layer layer;
    layer.graph.output(layer.graph.gelu(layer.biased, Gelu::tanh));
    if (keeps_argument) {
      layer.graph.output(layer.biased);
    }
    const BlasOutputs outputs = library_call(layer.graph).outputs;
    EXPECT_EQ(outputs.activation, Activation::tanh_gelu);
    EXPECT_EQ(outputs.auxiliary.has_value(), keeps_argument);
  }
}

TEST(Library, NoGeluForUnalignedMatrices) {
  Graph graph;
  const Value x = graph.input("x", DType::bf16, {136, 77});
  const Value w = graph.input("w", DType::bf16, {201, 77});
  const Value h = graph.linear(x, w, graph.input("bias", DType::bf16, {201}));
  graph.output(graph.gelu(h, Gelu::tanh));
  EXPECT_EQ(Planned(graph).choice("cublaslt").steps.size(), 2U);
}

TEST(Library, FunctionsThatDifferFromItsOwnFollowInALoop) {
  const auto expect_apart = [](DType dtype, const std::function<Value(Graph&, Value)>& function) {
    Layer layer(dtype);
    layer.graph.output(function(layer.graph, layer.biased));
    EXPECT_EQ(library_call(layer.graph, 2).outputs.activation, Activation::none);
  };
  expect_apart(DType::bf16, [](Graph& graph, Value h) { return graph.gelu(h, Gelu::erf); });
  expect_apart(DType::bf16, [](Graph& graph, Value h) { return graph.silu(h); });
  expect_apart(DType::f32, [](Graph& graph, Value h) { return graph.gelu(h, Gelu::tanh); });
  expect_apart(DType::bf16, [](Graph& graph, Value h) {
    return graph.map(MapOp::min, {graph.gelu(h, Gelu::tanh), graph.constant_like(h, 1e4)});
  });
  expect_apart(DType::bf16, [](Graph& graph, Value h) { return graph.relu(h); });
}

}  // namespace
}  // namespace rabbet::cuda::testing
