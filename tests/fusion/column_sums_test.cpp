// Sums over a matrix's rows that join the kernel which has the elements, and updates in epilogues.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "fusion/simulate.h"
#include "ir/text.h"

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
                                                    output y)"),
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

}  // namespace
}  // namespace rabbet::fusion
