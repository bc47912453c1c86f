// What follows a product, and whether it goes into the product's kernel.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <limits>

#include "fusion/simulate.h"
#include "ir/builder.h"

namespace rabbet::fusion {
namespace {

using ir::ValueId;
using Values = std::vector<ValueId>;

// X is a [48, 96] product of bf16 operands, widened to f32.
struct Tail : ir::Builder {
  explicit Tail(ir::Graph& graph, const Size& rows = 48)
      : Builder(graph),
        left(input("a", DType::bf16, {rows, 4})),
        x(cast(linear(left, input("w", DType::bf16, {96, 4})), DType::f32)) {}

  ValueId column_groups(int size) { return reshape(x, {extent(x, 0), -1, size}); }
  ValueId row_groups(int size) { return reshape(x, {-1, size, 96}); }
  ValueId over(ReduceKind kind, ValueId groups, int axis = 2) {
    return reduce(kind, groups, {axis}, true);
  }
  ValueId unary(MapOp op, ValueId value) { return map(op, {value}); }
  ValueId plus(ValueId value, double number) { return add(value, constant_like(value, number)); }
  ValueId absmax(ValueId groups) { return over(ReduceKind::max, unary(MapOp::abs, groups)); }

  ValueId left, x;
};

// Products of four such quarters are exact in bf16, whether a split stores them or not.
std::vector<interpreter::Tensor> inputs_in_quarters(const ir::Graph& graph) {
  std::vector<interpreter::Tensor> inputs = interpreter::random_inputs(graph, 1);
  for (interpreter::Tensor& input : inputs) {
    for (double& number : input.floats) {
      number = std::round(number * 4) / 4;
    }
  }
  return inputs;
}

Planned plan_checked(const std::function<Values(Tail&)>& outputs) {
  ir::Graph graph;
  Tail tail(graph);
  graph.outputs = outputs(tail);
  EXPECT_EQ(disagreement(graph, inputs_in_quarters(graph)), "");
  return plan(graph);
}

void expect_one_kernel(const std::function<Values(Tail&)>& outputs) {
  const Planned planned = plan_checked(outputs);
  EXPECT_EQ(planned.kernels().size(), 1);
  EXPECT_EQ(planned.schedule.refusals.size(), 0);
}

void expect_refusal(const std::function<Values(Tail&)>& outputs, const std::string& reason,
                    bool product_reduces) {
  const Planned planned = plan_checked(outputs);
  ASSERT_EQ(planned.kernels().size(), 2);
  EXPECT_EQ(planned.kernels()[0].parts[0].program.grouping.has_value(), product_reduces);
  ASSERT_FALSE(planned.schedule.refusals.empty());
  EXPECT_NE(planned.schedule.refusals[0].reason.find(reason), std::string::npos)
      << planned.schedule.refusals[0].reason;
}

TEST(Epilogues, GroupsOfAnySizeFuseAlongEitherAxis) {
  for (const int size : {2, 3, 4, 16, 48}) {
    expect_one_kernel([&](Tail& c) { return Values{c.sum(c.column_groups(size), {2})}; });
    expect_one_kernel([&](Tail& c) { return Values{c.sum(c.row_groups(size), {1})}; });
  }
}

TEST(Epilogues, EveryKindFusesBesideAPointwiseOutput) {
  for (const ReduceKind kind : {ReduceKind::sum, ReduceKind::product, ReduceKind::max,
                                ReduceKind::min, ReduceKind::argmax, ReduceKind::argmin}) {
    expect_one_kernel([&](Tail& c) {
      const ValueId g = c.column_groups(4);
      return Values{c.relu(c.x), c.over(kind, c.mul(g, g)), c.over(kind, c.unary(MapOp::abs, g))};
    });
  }
  expect_one_kernel([](Tail& c) { return Values{c.relu(c.x), c.mean(c.column_groups(32), {2})}; });
}

TEST(Epilogues, FinalisersRunOnceForEachGroup) {
  const Planned planned = plan_checked([](Tail& c) {
    const ValueId g = c.column_groups(8);
    return Values{c.plus(c.sum(g, {2}), 1), c.unary(MapOp::sqrt, c.plus(c.absmax(g), 1))};
  });
  ASSERT_EQ(planned.kernels().size(), 1);
  const ir::Program program = planned.kernels()[0].parts[0].program;
  const std::vector<bool> per_group = ir::same_across_group(program);
  for (std::size_t i = 0; i < per_group.size(); ++i) {
    const auto* apply = program.instructions[i].as<ir::scalar::Apply>();
    EXPECT_TRUE(apply == nullptr || apply->op != MapOp::sqrt || per_group[i]);
  }
}

TEST(Epilogues, RowsMayVary) {
  ir::Graph graph;
  graph.size_variables.push_back({"m", 144});
  Tail tail(graph, Size::variable(0, 144));
  graph.outputs = {tail.sum(tail.row_groups(16), {1})};
  EXPECT_EQ(disagreement(graph, inputs_in_quarters(graph)), "");
  EXPECT_EQ(plan(graph).kernels().size(), 1);
}

TEST(Epilogues, LogSumExpAndVarianceFuse) {
  expect_one_kernel([](Tail& c) { return Values{c.logsumexp(c.column_groups(4), {2})}; });
  expect_one_kernel([](Tail& c) { return Values{c.plus(c.variance(c.column_groups(4), {2}), 2)}; });
  expect_one_kernel([](Tail& c) {
    const ValueId g = c.column_groups(4);
    const ValueId sum = c.over(ReduceKind::sum, c.unary(MapOp::exp, g));
    return Values{c.add(c.unary(MapOp::log, sum), c.over(ReduceKind::max, g))};
  });
}

TEST(Epilogues, ResultsFeedBackAndTheProductMayBeAnOutputToo) {
  for (const int axis : {1, 2}) {
    expect_one_kernel([&](Tail& c) {
      const ValueId g = axis == 1 ? c.row_groups(8) : c.column_groups(32);
      const ValueId mean = c.mean(g, {axis}, true);
      return Values{c.reshape(c.sub(g, mean), {48, 96}), mean, c.x};
    });
  }
  expect_one_kernel([](Tail& c) { return Values{c.softmax(c.column_groups(16))}; });
  expect_one_kernel([](Tail& c) {
    const ValueId g = c.column_groups(8);
    const ValueId scale = c.div(c.plus(c.absmax(g), 1e-12), c.constant(DType::f32, 448.0));
    return Values{c.cast(c.div(g, scale), DType::f8e4m3), scale};
  });
}

TEST(Epilogues, SeveralReductionsAndOtherTensorsFuse) {
  expect_one_kernel([](Tail& c) {
    const ValueId g = c.column_groups(8);
    const ValueId weighted = c.mul(g, c.input("full", DType::f32, {48, 12, 8}));
    const ValueId both = c.add(c.over(ReduceKind::sum, weighted), c.over(ReduceKind::max, g));
    const ValueId again = c.over(ReduceKind::sum, c.relu(c.sub(g, both)));
    return Values{c.mul(c.add(g, again), c.input("each", DType::f32, {12, 1})), c.plus(both, 1)};
  });
}

TEST(Epilogues, ARoundTripBeforeAReductionRounds) {
  expect_one_kernel([](Tail& c) {
    return Values{c.sum(c.cast(c.cast(c.column_groups(4), DType::f16), DType::f32), {2})};
  });
}

TEST(Epilogues, AMaskIsASecondOutput) {
  expect_one_kernel([](Tail& c) {
    return Values{c.relu(c.x), c.map(MapOp::lt, {c.constant_like(c.x, 0.0), c.x})};
  });
}

TEST(Epilogues, OfMixedGroupsTheFirstJoins) {
  expect_refusal(
      [](Tail& c) {
        return Values{c.sum(c.column_groups(4), {2}), c.sum(c.column_groups(8), {2})};
      },
      "other groups", true);
  expect_refusal(
      [](Tail& c) {
        return Values{c.sum(c.x, {0}), c.sum(c.x, {1})};
      },
      "other groups", true);
  expect_refusal([](Tail& c) { return Values{c.sum(c.column_groups(4), {1})}; }, "not consecutive",
                 false);
}

TEST(Epilogues, BothFormsOfRotaryEmbeddingReadAPartner) {
  for (const int distance : {1, 16, 24}) {
    const Planned planned = plan_checked([&](Tail& c) {
      const ValueId heads = c.permute(c.column_groups(distance == 24 ? 48 : 32), {1, 0, 2});
      const ValueId h = c.rms_norm(heads).result;
      const ValueId pairs = distance == 1 ? c.reshape(h, {3, 48, 16, 2}) : h;
      const ValueId high = c.unary(MapOp::neg, c.slice(pairs, -1, distance, distance));
      const ValueId turned =
          c.reshape(c.concat({high, c.slice(pairs, -1, 0, distance)}, -1), c.shape(h));
      return Values{c.add(h, c.mul(turned, c.input("sin", DType::f32, {48, c.extent(h, 2)})))};
    });
    ASSERT_EQ(planned.kernels().size(), 1);
    EXPECT_EQ(ir::partner_distance(planned.kernels()[0].parts[0].program), distance);
  }
}

TEST(Epilogues, EachSiblingHasItsOwn) {
  const Planned planned = plan_checked([](Tail& c) {
    const ValueId key = c.linear(c.left, c.input("k", DType::bf16, {32, 4}));
    const ValueId value = c.linear(c.left, c.input("v", DType::bf16, {32, 4}));
    return Values{c.softmax(c.column_groups(16)), c.sum(key, {1}), value};
  });
  ASSERT_EQ(planned.kernels().size(), 1);
  EXPECT_EQ(planned.kernels()[0].parts.size(), 3);
}

TEST(Epilogues, AnOperandComputedForAProductHasAlignedRows) {
  const Planned planned = plan_checked([](Tail& c) {
    const ValueId odd = c.cast(c.unary(MapOp::abs, c.slice(c.x, 1, 0, 75)), DType::bf16);
    const ValueId signs = c.unary(MapOp::floor, c.unary(MapOp::tanh, odd));
    return Values{c.linear(signs, c.input("across", DType::bf16, {8, 75})),
                  c.linear(c.permute(signs, {1, 0}), c.input("down", DType::bf16, {8, 48}))};
  });
  std::vector<std::int64_t> row_strides;
  for (const ir::Kernel& kernel : planned.kernels()) {
    if (kernel.product && kernel.product->k != 4) {
      const ir::Matrix& left = kernel.product->left.matrix();
      row_strides.push_back(max(left.row_stride, left.column_stride).value());
    }
  }
  EXPECT_EQ(row_strides, (std::vector<std::int64_t>{80, 80}));
}

TEST(Epilogues, AnAlignedSplitCopiesOnlyOperandsWithOddLines) {
  const auto line_strides = [](std::int64_t k) {
    const Planned planned = plan(fmt::format(R"(
        a = input bf16[1, 64, {0}]
        b = input bf16[1, {0}, 64] strides=[0, 1, {0}]
        y = contract a, b
        output y)",
                                             k));
    const std::vector<ir::Kernel> kernels = planned.kernels({.operands = Operands::aligned});
    const ir::Kernel& last = kernels.back();
    return std::vector{std::ssize(kernels), last.product.value().left.matrix().row_stride.value(),
                       last.parts[0].rights[0].matrix().column_stride.value()};
  };
  EXPECT_EQ(line_strides(72), (std::vector<std::int64_t>{1, 72, 72}));
  EXPECT_EQ(line_strides(75), (std::vector<std::int64_t>{3, 80, 80}));
}

TEST(Epilogues, ASplitForTiledGemmsAlignsShortLinesToo) {
  const Planned planned = plan(R"(
      x = input bf16[1, 9, 3]
      a = input bf16[1, 3, 5]
      b = input bf16[1, 5, 2] strides=[0, 1, 5]
      h = contract x, a
      r = abs h
      y = contract r, b
      output y)");
  std::vector<std::int64_t> line_strides;
  for (const ir::Kernel& kernel : planned.kernels({.operands = Operands::k_major})) {
    if (kernel.product) {
      for (const ir::Matrix& m :
           {kernel.product->left.matrix(), kernel.parts[0].rights[0].matrix()}) {
        line_strides.push_back(max(m.row_stride, m.column_stride).value());
      }
    }
  }
  EXPECT_EQ(line_strides, (std::vector<std::int64_t>{8, 8, 8, 8}));
  EXPECT_EQ(disagreement(planned.graph), "");
}

TEST(Epilogues, InBlocksTheProductIsNeverStored) {
  const std::vector<std::function<Values(Tail&)>> tails{
      [](Tail& c) { return Values{c.reduce(ReduceKind::argmax, c.x, {1})}; },
      [](Tail& c) { return Values{c.variance(c.x, {1})}; },
      [](Tail& c) {
        return Values{c.sum(c.reshape(c.x, {4, 12, 96}), {0, 1})};
      },
      [](Tail& c) {
        return Values{c.take_along(c.log_softmax(c.x), 1, c.input("target", DType::i64, {48, 1}))};
      },
  };
  for (const auto& tail : tails) {
    const std::vector<ir::Kernel> kernels = plan_checked(tail).kernels({.block = 20});
    ASSERT_EQ(kernels.size(), 2);
    EXPECT_EQ(kernels[0].parts[0].program.grouping->size, 20);
    for (const ir::KernelBuffer& buffer : kernels[1].buffers) {
      EXPECT_LE(buffer.elements, 48 * 96 / 10);
    }
  }
}

TEST(Epilogues, BlocksKeepInfinitiesAndNans) {
  ir::Graph graph;
  ir::Builder build(graph);
  const ValueId x = build.input("x", DType::f32, {5, 10});
  graph.outputs = {build.logsumexp(x, {1}), build.softmax(x),
                   build.reduce(ReduceKind::argmin, x, {1})};
  const ValueId error = build.sub(x, build.constant(DType::f32, 1.0));
  graph.outputs.push_back(build.sum(build.mul(error, error), {1}));
  constexpr double infinity = std::numeric_limits<double>::infinity();
  std::vector<interpreter::Tensor> inputs = interpreter::random_inputs(graph, 1);
  std::fill_n(inputs[0].floats.begin(), 14, -infinity);  // a whole row, then a whole block
  inputs[0].floats[25] = infinity;
  inputs[0].floats[35] = inputs[0].floats[39] = std::numeric_limits<double>::quiet_NaN();
  EXPECT_EQ(disagreement(graph, inputs), "");
}

}  // namespace
}  // namespace rabbet::fusion
