#include "passes/summarize_masks.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "ir/text.h"
#include "passes/check.h"

namespace rabbet::passes {
namespace {

ir::Graph summarize(ir::Graph graph) {
  return summarize_masks(std::move(graph), true);
}

// `masking` makes the scores `s` of the products `p`. In it, {0} is the number of keys.
std::string attention(std::string_view masking, int keys = 300,
                      std::string_view ending = "output result") {
  return fmt::format(R"(
    q = input f32[1, 4, 2]
    k = input f32[1, 2, {0}]
    v = input f32[1, {0}, 2]
    p = contract q, k
    {1}
    largest = max s axes=[2]
    centre = expand largest [1, 4, {0}]
    difference = sub s, centre
    weights = exp difference
    result = contract weights, v
    {2})",
                     keys, fmt::format(fmt::runtime(masking), keys), ending);
}

// Defines `name` as a constant of the scores' shape.
std::string filled(std::string_view name, std::string_view constant) {
  return fmt::format(R"(
    {0}_number = constant {1}
    {0}_element = reshape {0}_number [1, 1, 1]
    {0} = expand {0}_element [1, 4, {{0}}])",
                     name, constant);
}

// Defines `some` and `all` for each score, from these booleans for each key.
std::string summary(std::string_view shows, std::string_view leaves_alone) {
  return fmt::format(R"(
    keys = iota 300
    size_number = constant i64 128
    size_element = reshape size_number [1]
    size = expand size_element [300]
    block_of_key = div keys, size
    block_row = reshape block_of_key [1, 1, 300]
    block = expand block_row [1, 4, 300]
    some_of_block = max {} axes=[2] block=128
    some_table = expand some_of_block [1, 4, 3]
    some = gather some_table, block follows=[0, 1, -1]
    all_of_block = min {} axes=[2] block=128
    all_table = expand all_of_block [1, 4, 3]
    all = gather all_table, block follows=[0, 1, -1])",
                     shows, leaves_alone);
}

std::string padding() {
  return filled("nothing", "f32 -inf") + R"(
    row = input boolean[1, 1, {0}]
    shown = expand row [1, 4, {0}])";
}

std::string padded() {
  return padding() + "\ns = select shown, p, nothing";
}

TEST(SummarizeMasks, ASelectionIsSkippedByBlocks) {
  expect_rewrite(summarize, attention(padded()),
                 attention(padding() + summary("row", "row") + filled("yes", "boolean 1") +
                           filled("skipped", "f32 -inf") + R"(
    needed = select all, yes, shown
    masked = select needed, p, nothing
    s = select some, masked, skipped)"));
}

TEST(SummarizeMasks, AnAddedMaskHidesWhereItIsMinusInfinityAndIsIdleWhereItIsZero) {
  const std::string bias = R"(
    row = input f32[1, 1, 300]
    bias = expand row [1, 4, 300])";
  const std::string comparisons = R"(
    nothing_row = expand nothing_element [1, 1, 300]
    shows = ne row, nothing_row
    zero_number = constant f32 0
    zero_element = reshape zero_number [1, 1, 1]
    zero_row = expand zero_element [1, 1, 300]
    is_idle = eq row, zero_row)";
  // With the scores scaled later, a finite number hides nothing.
  const std::string scaling = filled("factor", "f32 2") + "\ns = mul biased, factor";
  expect_rewrite(summarize, attention(bias + "\nbiased = add p, bias" + scaling),
                 attention(bias + filled("nothing", "f32 -inf") + comparisons +
                           summary("shows", "is_idle") + filled("neutral", "f32 -0") + R"(
    needed = select all, neutral, bias
    masked = add p, needed
    biased = select some, masked, nothing)" +
                           scaling));
}

TEST(SummarizeMasks, AMaskThatDiffersByQueryIsReducedAlongBothAxes) {
  const ir::Graph graph = ir::from_text(attention(filled("nothing", "f32 -inf") + R"(
    hidden = input boolean[1, 4, 300]
    s = select hidden, nothing, p)"));
  const ir::Graph result = summarize(graph);
  expect_same_values(graph, result);
  EXPECT_EQ(count_nodes(result, "min"), 2);
  EXPECT_EQ(count_nodes(result, "gather"), 2);
}

std::string lowered() {
  return filled("lowest", "f32 -1e9") + R"(
    row = input boolean[1, 1, 300]
    shown = expand row [1, 4, 300]
    lowered = select shown, p, lowest)";
}

TEST(SummarizeMasks, AMaskOfAVeryLowNumberHasASummary) {
  const ir::Graph graph = ir::from_text(attention(lowered() + "\ns = cast lowered f32"));
  const ir::Graph result = summarize(graph);
  expect_same_values(graph, result);
  EXPECT_EQ(count_nodes(result, "gather"), 2);
}

TEST(SummarizeMasks, ALowNumberHidesNothingBesideAnotherBias) {
  expect_unchanged(summarize,
                   attention(lowered() + "\nbias = input f32[1, 4, 300]\ns = add lowered, bias"));
}

TEST(SummarizeMasks, ScoresThatAreStoredKeepTheirLowNumbers) {
  expect_unchanged(summarize, attention(lowered() + "\ns = cast lowered f32", 300,
                                        "kept = store s\noutput result, kept"));
}

TEST(SummarizeMasks, OneBlockOfKeysNeedsNoSummary) {
  expect_unchanged(summarize, attention(padded(), 128));
}

TEST(SummarizeMasks, ABiasThatIsReadOnlyOnceIsNotWorthOne) {
  expect_unchanged(summarize, attention("bias = input f32[1, 4, 300]\ns = add p, bias"));
}

TEST(SummarizeMasks, AMaskThatLaterWorkUndoesHidesNothing) {
  expect_unchanged(summarize,
                   attention(padding() + "\nmasked = select shown, p, nothing\ns = tanh masked"));
}

TEST(SummarizeMasks, WeightsThatAreStoredAreComputedWhole) {
  expect_unchanged(summarize,
                   attention(padded(), 300, "kept = store weights\noutput result, kept"));
}

TEST(SummarizeMasks, WideProductsAreLeftAloneUnlessTheTargetSkipsTheirBlocks) {
  expect_unchanged([](ir::Graph graph) { return summarize_masks(std::move(graph), false); },
                   attention(padded()));
}

}  // namespace
}  // namespace rabbet::passes
