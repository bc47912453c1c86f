// Which products that are added up share one kernel and one accumulator.
#include "ir/summed_products.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "fusion/simulate.h"
#include "ir/text.h"

namespace rabbet::fusion {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

const std::vector<ir::Form> forms{ir::Form::side_products};

constexpr std::string_view operands = R"(
  x = input bf16[1, 65, 3]
  y = input bf16[1, 65, 2]
  r = input bf16[1, 65, 4]
  w = input bf16[1, 3, 4]
  v = input bf16[1, 2, 4]
  a = input bf16[1, 3, 2]
  c = constant bf16 0.5 [1, 65, 4]
  d = constant bf16 3 [1, 65, 2]
  p = contract x, w
)";

// For each kernel, how many products it adds up.
std::vector<int> terms_of(const std::string& body) {
  const ir::Graph graph = ir::from_text(std::string(operands) + body);
  EXPECT_EQ(disagreement(graph, interpreter::random_inputs(graph, 1), forms), "");
  std::vector<int> counts;
  for (const ir::Kernel& kernel : plan(graph, forms).kernels({.forms = forms})) {
    const auto sides = static_cast<int>(kernel.parts.front().side_products.size());
    counts.push_back(kernel.product ? 1 + sides : 0);
    EXPECT_TRUE(sides == 0 || ir::with_summed_accumulator(kernel));
  }
  return counts;
}

TEST(SummedProducts, MayHaveOtherTermsBetweenThemAndAnEpilogue) {
  EXPECT_THAT(
      terms_of("q = contract y, v\n s = add r, p\n t = add q, s\n u = tanh t\n output u, t"),
      ElementsAre(2));
}

TEST(SummedProducts, StayApartIfAnythingElseIsDoneWithOne) {
  for (const char* rest : {"t = mul p, q\n output t", "t = add p, q\n output t, q",
                           "s = add p, r\n t = add s, q\n u = mul t, s\n output u"}) {
    EXPECT_THAT(terms_of(std::string("q = contract y, v\n") + rest), testing::Each(1)) << rest;
  }
}

TEST(SummedProducts, TakeInAScaledLowRankTerm) {
  EXPECT_THAT(
      terms_of("h = contract x, a\n q = contract h, v\n s = mul q, c\n t = add p, s\n output t"),
      ElementsAre(1, 2));
  EXPECT_THAT(terms_of("g = contract x, a\n h = store g\n q = contract h, v\n s = mul q, c\n"
                       "t = add p, s\n output t, h"),
              ElementsAre(1, 2));
}

TEST(SummedProducts, AScaledOperandTakesNoPass) {
  EXPECT_THAT(terms_of("s = mul y, d\n q = contract s, v\n output q, p"),
              UnorderedElementsAre(1, 1));
}

TEST(SummedProducts, TheProgramReadsOneAccumulator) {
  const ir::Graph graph = ir::from_text(
      std::string(operands) + "q = contract y, v\n s = add r, p\n t = add q, s\n output t");
  const ir::Program program =
      ir::with_summed_accumulator(plan(graph, forms).kernels({.forms = forms}).front()).value();
  const auto adds = [](const ir::Instruction& step) { return applies(step, MapOp::add); };
  EXPECT_EQ(std::ranges::count_if(program.instructions, adds), 1);
  EXPECT_EQ(program.instructions.size(), 4);  // with the accumulator, a load and the store
}

}  // namespace
}  // namespace rabbet::fusion
