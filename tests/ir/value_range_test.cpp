#include "ir/value_range.h"

#include <gtest/gtest.h>

#include <string>

#include "ir/text.h"

namespace rabbet::ir {
namespace {

// Of the `y` that the text computes from the positions `i`, the data `x` and the constant `c`.
ValueRange range_of(const std::string& text, const std::string& constant = "3") {
  const Graph graph =
      from_text("x = input i64[10]\n i = iota 10\n n = constant i64 " + constant +
                "\n e = reshape n [1]\n c = expand e [10]\n" + text + "\n output y");
  return value_range(graph, graph.outputs.front());
}

TEST(ValueRange, FollowsArithmeticOnPositions) {
  EXPECT_EQ(range_of("y = sub c, i"), (ValueRange{-6, 3}));
  EXPECT_EQ(range_of("d = sub c, i\n y = abs d"), (ValueRange{0, 6}));
  EXPECT_EQ(range_of("d = sub c, i\n y = mul d, i"), (ValueRange{-54, 27}));
  EXPECT_EQ(range_of("d = sub c, i\n y = div d, c"), (ValueRange{-2, 1}));
  EXPECT_EQ(range_of("d = sub c, i\n y = rem d, c"), (ValueRange{-2, 2}));
}

TEST(ValueRange, DataIsBoundedOnlyByWhatClampsIt) {
  EXPECT_EQ(range_of("y = add x, i"), whole_range(DType::i64));
  EXPECT_EQ(range_of("m = max x, i\n y = min m, c"), (ValueRange{0, 3}));
  EXPECT_EQ(range_of("y = bit_and x, c"), (ValueRange{0, 3}));
  EXPECT_EQ(range_of("b = cast x u8\n y = cast b i64"), (ValueRange{0, 255}));
}

TEST(ValueRange, WhatMayOverflowIsUnbounded) {
  EXPECT_EQ(range_of("y = add c, i", "9223372036854775800"), whole_range(DType::i64));
  EXPECT_EQ(range_of("s = add c, i\n y = cast s i8", "120"), whole_range(DType::i8));
  EXPECT_EQ(range_of("m = min x, c\n y = abs m"), whole_range(DType::i64));
}

}  // namespace
}  // namespace rabbet::ir
