#include "passes/block_bounds.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <string>

#include "interpreter/interpreter.h"
#include "ir/text.h"

namespace rabbet::passes {
namespace {

// `mask` makes `y` of each score's row `i` and column `j`, their data `a` and `b`, and a number
// `c`.
ir::Graph graph_of(std::string_view mask, std::string_view number = "128") {
  return ir::from_text(fmt::format(R"(
    rows = iota 260
    row = reshape rows [260, 1]
    i = expand row [260, 300]
    columns = iota 300
    column = reshape columns [1, 300]
    j = expand column [260, 300]
    of_rows = input i64[260, 1]
    a = expand of_rows [260, 300]
    of_columns = input i64[1, 300]
    b = expand of_columns [260, 300]
    number = constant i64 {}
    element = reshape number [1, 1]
    c = expand element [260, 300]
    {}
    output y)",
                                   number, mask));
}

// A line for each row of blocks: '#' shows all, '.' shows nothing, and '/' may do either.
std::string picture(ir::Graph graph) {
  Editor editor(graph);
  const std::optional<BlockBounds> bounds = bound_by_blocks(editor, graph.outputs.front(), {0, 1});
  if (!bounds) {
    return "no bounds";
  }
  graph.outputs = {bounds->low, bounds->high};
  editor.finish();
  const auto results = interpreter::interpret(graph, interpreter::random_inputs(graph, 1)).outputs;
  std::string text;
  for (std::size_t i = 0; i < results[0].integers.size(); ++i) {
    text += i > 0 && i % 3 == 0 ? " " : "";
    text += "./#"[results[0].integers[i] + results[1].integers[i]];
  }
  return text;
}

TEST(BlockBounds, PositionsNeedNoReduction) {
  EXPECT_EQ(picture(graph_of("y = le j, i")), "/.. #/. ##/");
  EXPECT_EQ(picture(graph_of("d = sub i, j\n e = abs d\n y = lt e, c")), "#/. /#/ ./#");
  EXPECT_EQ(picture(graph_of("p = div i, c\n q = div j, c\n y = ne p, q")), ".## #.# ##.");
}

TEST(BlockBounds, VectorsOfDataAreReduced) {
  EXPECT_EQ(picture(graph_of("y = le a, b")), "/// /// ///");
  EXPECT_EQ(picture(graph_of("p = lt b, c\n q = le j, i\n y = bit_and p, q")), "/.. #/. ##/");
}

TEST(BlockBounds, AnAddedMaskIsBoundedThroughItsSelection) {
  EXPECT_EQ(picture(graph_of(R"(
    zero_number = constant f32 0
    zero_element = reshape zero_number [1, 1]
    zero = expand zero_element [260, 300]
    nothing_number = constant f32 -inf
    nothing_element = reshape nothing_number [1, 1]
    nothing = expand nothing_element [260, 300]
    is_future = lt i, j
    bias = select is_future, nothing, zero
    y = ne bias, nothing)")),
            "/.. #/. ##/");
}

TEST(BlockBounds, ThereAreNoneForWhatMayOverflowOrHasNoRule) {
  EXPECT_EQ(picture(graph_of("d = sub a, b\n y = lt d, c")), "no bounds");
  EXPECT_EQ(picture(graph_of("d = sub i, j\n e = rem d, c\n y = eq e, i")), "no bounds");
  EXPECT_EQ(picture(graph_of("y = input boolean[260, 300]")), "no bounds");
}

}  // namespace
}  // namespace rabbet::passes
