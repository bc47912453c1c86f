// Sums over a matrix's rows that join the kernel which has the elements, and updates in epilogues.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "fusion/simulate.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "support/contains.h"

namespace rabbet::fusion {
namespace {

using testing::ElementsAre;

const std::vector<ir::Form> forms{ir::Form::column_sums, ir::Form::loop_parts,
                                  ir::Form::side_products, ir::Form::operand_loop};

// For each kernel, its kind and the number of its parts, column sums and operand loops.
std::vector<std::string> kernels_of(const std::string& text, std::int64_t k_pieces = 1) {
  const ir::Graph graph = ir::from_text(text);
  EXPECT_EQ(disagreement(graph, interpreter::random_inputs(graph, 1), forms), "");
  std::vector<std::string> kernels;
  for (const ir::Kernel& kernel :
       plan(graph, forms).kernels({.forms = forms, .k_pieces = k_pieces})) {
    std::string name = kernel.product ? "product" : "loop";
    name += kernel.parts.size() > 1 ? " x" + std::to_string(kernel.parts.size()) : "";
    for (const ir::Part& part : kernel.parts) {
      name += ir::summed_rows(part.program) > 0 ? " with column sums" : "";
      name += !part.operand_loop ? "" : part.operand_loop->over_left ? " left" : " right";
    }
    kernels.push_back(name);
  }
  return kernels;
}

const std::string norm = R"(
  x = input f32[35, 32]
  t = mul dy, x
  gain = sum t axes=[0]
  slope = sum t axes=[1]
  spread = expand slope [35, 32]
  dx = sub dy, spread
  bias = sum dx axes=[0]
)";

TEST(ColumnSums, JoinAReductionOfRowsBeforeOrAfterThem) {
  EXPECT_THAT(kernels_of("dy = input f32[35, 32]" + norm + "output dx, gain, bias"),
              ElementsAre("loop with column sums", "loop x2"));
}

TEST(ColumnSums, MayFollowAResultThatIsReturned) {
  EXPECT_THAT(kernels_of("dy = input f32[35, 32]" + norm +
                         "kept = store dx\n h = tanh kept\n s = sum h axes=[0]\n output kept, s"),
              ElementsAre("loop with column sums", "loop"));
}

TEST(ColumnSums, TakeBothReductionsOutOfAProductsEpilogue) {
  EXPECT_THAT(kernels_of(R"(a = input f32[1, 35, 3]
                            w = input f32[1, 3, 32]
                            p = contract a, w
                            dy = reshape p [35, 32])" +
                         norm + "output dx, gain, bias"),
              ElementsAre("product", "loop with column sums", "loop x2"));
}

TEST(ColumnSums, StayWholeIfTheyFeedBack) {
  EXPECT_THAT(kernels_of("dy = input f32[35, 32]" + norm +
                         "e = expand bias [35, 32]\n y = sub dx, e\n output y"),
              ElementsAre("loop", "loop"));
}

TEST(ColumnSums, AccumulateWhereTheyAreFinished) {
  EXPECT_THAT(kernels_of("dy = input f32[35, 32]\n old = input f32[1, 32]" + norm +
                         "total = add old, bias\n update old = total\n output dx"),
              ElementsAre("loop with column sums", "loop"));
}

const std::string operands = R"(
  dy = input bf16[1, 6, 66]
  x = input bf16[1, 6, 65]
  wide = convert dy f32
  bias = sum wide axes=[1]
)";
const std::string over_left = "t = permute dy [0, 2, 1]\n dw = contract t, x\n";
const std::string over_right = "t = permute x [0, 2, 1]\n dw = contract t, dy\n";

TEST(OperandLoops, SumEitherOperandOverK) {
  EXPECT_THAT(kernels_of(operands + over_left + "output dw, bias"), ElementsAre("product left"));
  EXPECT_THAT(kernels_of(operands + over_right + "output dw, bias"), ElementsAre("product right"));
}

TEST(OperandLoops, AreSplitWithK) {
  EXPECT_THAT(kernels_of(operands + over_left + "output dw, bias", 2),
              ElementsAre("product left", "loop x2"));
}

TEST(OperandLoops, DoNoOtherWorkOnTheElements) {
  EXPECT_THAT(kernels_of(operands + over_left +
                         "squares = mul wide, wide\n s = sum squares axes=[1]\n output dw, s"),
              ElementsAre("product", "loop"));
}

TEST(OperandLoops, StayApartIfTheProductNeedsTheSum) {
  EXPECT_THAT(kernels_of(operands + over_right + R"(e = expand bias [1, 65, 66]
                                                    d = convert dw f32
                                                    y = add d, e
                                                    z = convert y bf16
                                                    output z)"),
              ElementsAre("loop", "product"));
}

TEST(UpdatesInEpilogues, ReadEachElementWhereTheyWriteIt) {
  const std::string product = "g = input bf16[1, 66, 65]" + operands + over_left;
  EXPECT_THAT(kernels_of(product + "s = add g, dw\n update g = s\n output bias"),
              ElementsAre("product left"));
  EXPECT_THAT(kernels_of(R"(g = input f32[1, 4, 4]
                            x = input f32[1, 4, 4]
                            p = contract g, x
                            s = add g, p
                            update g = s
                            output x)"),
              ElementsAre("product", "loop"));
}

// Pointwise work, products and reductions along both axes, on matrices of one shape.
ir::Graph random_graph(unsigned seed) {
  std::mt19937 random(seed);
  ir::Graph graph;
  ir::Builder build(graph);
  const auto input = [&](const Shape& shape) {
    return build.input("x" + std::to_string(graph.inputs().size()), DType::f32, shape);
  };
  const Shape shape{18, 32};
  std::vector<ir::ValueId> values{input(shape), input(shape)};
  for (int step = 0; step < 8; ++step) {
    const ir::ValueId x = values[values.size() - 1 - random() % 2];
    const ir::ValueId other = values[random() % values.size()];
    const auto kind = random() % 7;
    if (kind < 2) {
      values.push_back(build.sub(other, build.mean(build.mul(x, other), {1}, true)));
    } else if (kind == 2) {
      values.push_back(build.map(MapOp::tanh, {build.add(x, other)}));
    } else if (kind == 3) {
      values.push_back(build.add(build.matmul(build.slice(x, 1, 0, 2), input({2, 32})), other));
    } else if (kind == 4) {
      const ir::ValueId total = input({32});
      graph.updates.push_back({total, build.add(total, build.sum(x, {0}, false))});
    } else {
      graph.outputs.push_back(build.store(build.sum(build.mul(x, other), {0}, false)));
    }
  }
  graph.outputs.push_back(build.store(values.back()));
  if (random() % 2 == 0) {
    graph.updates.push_back({values[0], build.add(values[0], values.back())});
  }
  return graph;
}

TEST(ColumnSums, AgreeWithTheInterpreterInRandomGraphs) {
  int with_column_sums = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    const ir::Graph graph = random_graph(seed);
    ASSERT_EQ(disagreement(graph, interpreter::random_inputs(graph, 1), forms), "") << seed;
    for (const ir::Kernel& kernel : plan(graph, forms).kernels({.forms = forms})) {
      with_column_sums += contains(ir::forms_of(kernel), ir::Form::column_sums) ? 1 : 0;
    }
  }
  EXPECT_GT(with_column_sums, 10);
}

}  // namespace
}  // namespace rabbet::fusion
