#include <algorithm>
#include <limits>
#include <tuple>

#include "targets/on_target.h"

namespace rabbet::test {
namespace {

RABBET_TARGET_SUITE(Reductions);

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Graph every_reduction(DType dtype, Shape shape, int axis) {
  Graph graph;
  const Value x = graph.input("x", dtype, std::move(shape));
  for (const ReduceKind kind : {ReduceKind::sum, ReduceKind::product, ReduceKind::max,
                                ReduceKind::min, ReduceKind::argmax, ReduceKind::argmin}) {
    graph.output(graph.reduce(kind, x, {axis}));
  }
  return graph;
}

TEST_P(Reductions, EveryKindAlongEitherAxis) {
  for (const int axis : {0, 1}) {
    const Graph floats = every_reduction(DType::f32, {45, 301}, axis);
    check(floats, exact_inputs(floats));
    const Graph integers = every_reduction(DType::i32, {70, 19}, axis);
    check(integers, random_inputs(integers, 1 << 30));
  }
}

TEST_P(Reductions, NansInfinitiesAndPadding) {
  for (const int axis : {0, 1}) {
    const Graph graph = every_reduction(DType::f32, {45, 301}, axis);
    Tensors inputs = exact_inputs(graph);
    const auto at = [&](int group, int i) -> double& {
      return inputs[0].floats[axis == 1 ? group * 301 + i : i * 301 + group];
    };
    for (int i = 0; i < (axis == 1 ? 301 : 45); ++i) {
      at(0, i) = -infinity;
      at(1, i) = infinity;
      at(2, i) = -1;
      at(3, i) = 1;
    }
    at(4, 44) = at(4, 7) = not_a_number;
    at(5, 20) = infinity;
    at(6, 0) = not_a_number;
    check(graph, inputs);
  }
}

TEST_P(Reductions, ShortGroupsAndMiddleAxes) {
  for (const auto& [shape, axis] :
       {std::pair(Shape{1000, 3}, 1), {Shape{1000, 3}, 0}, {Shape{6, 50, 40}, 1}}) {
    const Graph graph = every_reduction(DType::f64, shape, axis);
    check(graph, exact_inputs(graph));
  }
}

TEST_P(Reductions, RowsShorterThanAVector) {
  for (const int columns : {2, 3, 7}) {
    Graph graph;
    const Value x = graph.input("x", DType::f32, {graph.size_variable("rows", 83), columns});
    for (const ReduceKind kind :
         {ReduceKind::sum, ReduceKind::product, ReduceKind::max, ReduceKind::min}) {
      graph.output(graph.reduce(kind, x, {1}));
    }
    graph.output(graph.softmax(graph.add(x, graph.cast(graph.iota(columns), DType::f32))));
    Tensors inputs = exact_inputs(graph);
    inputs[0].floats[1] = inputs[0].floats[20 * columns] = not_a_number;
    inputs[0].floats[40] = -infinity;
    check(graph, inputs);
  }
}

TEST_P(Reductions, AnyAndAll) {
  Graph graph;
  const Value x = graph.input("x", DType::boolean, {90, 5});
  graph.output(graph.reduce(ReduceKind::max, x, {1}));
  graph.output(graph.reduce(ReduceKind::min, x, {1}));
  check(graph);
}

TEST_P(Reductions, LongSumsLoseNothing) {
  for (const auto& [shape, axis] : {std::pair(Shape{1, 1000003}, 1), {Shape{50001, 24}, 0}}) {
    Graph graph;
    graph.output(graph.sum(graph.input("x", DType::f32, shape), {axis}));
    Tensors inputs = random_inputs(graph);
    for (double& value : inputs[0].floats) {
      value = static_cast<float>(value + 3);
    }
    check(graph, {inputs, on_cpu() ? 2 : 16});
  }
}

TEST_P(Reductions, FewLongRows) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {2, 100003});
  graph.output(graph.reduce(ReduceKind::argmax, x, {1}));
  graph.output(graph.logsumexp(x, {1}));
  check(graph);
}

TEST_P(Reductions, Softmax) {
  for (const auto& [dtype, shape, axis] : {std::tuple(DType::bf16, Shape{33, 128}, 1),
                                           {DType::f32, Shape{7, 1001}, 1},
                                           {DType::f32, Shape{4, 70001}, 1},
                                           {DType::f16, Shape{3, 37, 50}, 1}}) {
    Graph graph;
    graph.output(graph.softmax(graph.input("x", dtype, shape), axis));
    Tensors inputs = random_inputs(graph);
    std::fill_n(inputs[0].floats.begin(), 30, -infinity);
    EXPECT_EQ(check(graph, inputs), 1);
  }
}

TEST_P(Reductions, NormsWithTheirStatistics) {
  Graph graph;
  const Value x = graph.input("x", DType::bf16, {70, 768});
  const Value residual = graph.input("residual", DType::bf16, {70, 768});
  const Value gain = graph.input("gain", DType::bf16, {768});
  const Value sum = graph.add(x, residual);
  const auto [normal, mean, rstd] = graph.layer_norm(sum, 1, gain, gain);
  for (const Value& output : {sum, normal, mean, rstd, graph.rms_norm(sum, 1, gain).result}) {
    graph.output(output);
  }
  EXPECT_EQ(check(graph), 1);
}

TEST_P(Reductions, VarianceFarFromZero) {
  Graph graph;
  graph.output(graph.variance(graph.input("x", DType::f32, {9, 500}), {1}));
  Tensors inputs = exact_inputs(graph);
  for (double& value : inputs[0].floats) {
    value += 4096;
  }
  check(graph, inputs);
}

TEST_P(Reductions, SeveralAxesOfAStridedTensor) {
  Graph graph;
  const Value x = graph.input("x", {DType::f32, {6, 11, 14}, {1, 200, 12}});
  graph.output(graph.sum(x, {0, 2}));
  graph.output(graph.reduce(ReduceKind::argmin, x, {0, 1, 2}));
  check(graph);
}

}  // namespace
}  // namespace rabbet::test
