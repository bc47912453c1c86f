// Products of i8 and fp8: their text, their kernels, and their wider forms.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "error_of.h"
#include "fusion/simulate.h"
#include "ir/text.h"
#include "ir/widen_products.h"

namespace rabbet::fusion {
namespace {

using testing::HasSubstr;

constexpr std::string_view operands = R"(
  x = input f8e4m3[1, 3, 130]
  v = input f8e5m2[1, 130, 4]
  w = input f8e5m2[1, 130, 4]
  s = input f32[1, 3, 2]
  t = input f32[1, 2, 4]
  u = input f32[1, 2, 4]
  i = input i8[2, 3, 1030]
  j = input i8[2, 1030, 2]
)";

ir::Graph graph_of(const std::string& body) {
  return ir::from_text(std::string(operands) + body);
}

std::vector<ir::Kernel> kernels_of(const std::string& body) {
  const ir::Graph graph = graph_of(body);
  EXPECT_EQ(disagreement(graph, interpreter::random_inputs(graph, 1, 128)), "");
  return plan(graph, all_forms).kernels({.forms = all_forms});
}

TEST(EightBitProducts, TheirTextIsReadBack) {
  const std::string text =
      ir::to_text(graph_of("p, q = contract x, v, w, s, t, u fast_accumulation scaled\n output p"));
  EXPECT_THAT(text, HasSubstr(" fast_accumulation scaled : f32[1, 3, 4], f32[1, 3, 4]"));
  EXPECT_EQ(ir::to_text(ir::from_text(text)), text);
}

TEST(EightBitProducts, ErrorsNameWhatDoesNotFit) {
  const auto error = [](const std::string& body) {
    return test::error_of([&] { graph_of(body); });
  };
  EXPECT_THAT(error("p = contract i, j dtypes=[f32]"), HasSubstr("must be i32, but is f32"));
  EXPECT_THAT(error("p = contract i, j fast_accumulation"), HasSubstr("are for fp8"));
  EXPECT_THAT(error("p = contract x, v, s scaled"), HasSubstr("there are 3 operands"));
  EXPECT_THAT(error("p = contract x, v, t, t scaled"),
              HasSubstr("the scales of operand 0 must be f32[1, 3, 2], but are f32[1, 2, 4]"));
}

TEST(EightBitProducts, SiblingsWithScalesAreJoined) {
  const std::vector<ir::Kernel> kernels = kernels_of(R"(
    p = contract x, v, s, t scaled
    q = contract x, w, s, u scaled
    y = mul p, q
    output y)");
  ASSERT_EQ(kernels.size(), 1U);
  EXPECT_EQ(kernels[0].parts.at(0).right_scales.size(), 2U);
}

TEST(EightBitProducts, OtherScalesOrAnotherAccumulationKeepProductsApart) {
  EXPECT_EQ(kernels_of(R"(
    n = neg s
    p = contract x, v, s, t scaled
    q = contract x, w, n, u scaled
    r = contract x, v
    f = contract x, w fast_accumulation
    output p, q, r, f)")
                .size(),
            4U);
}

TEST(EightBitProducts, IntegerSumsTakeAnEpilogue) {
  EXPECT_EQ(kernels_of("p = contract i, j\n y = cast p f32\n output y, p").size(), 1U);
}

TEST(EightBitProducts, WiderFloatsGiveTheSameResults) {
  const ir::Graph graph =
      graph_of("p = contract i, j\n q = contract x, v, s, t scaled\n output p, q");
  const auto inputs = interpreter::random_inputs(graph, 1, 128);
  const auto exact = interpreter::interpret(graph, inputs).outputs;
  const auto widened = interpreter::interpret(ir::widen_products(graph), inputs).outputs;
  EXPECT_EQ(widened[0].integers, exact[0].integers);
  EXPECT_EQ(widened[1].floats, exact[1].floats);
}

}  // namespace
}  // namespace rabbet::fusion
