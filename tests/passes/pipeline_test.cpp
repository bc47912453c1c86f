#include "passes/pipeline.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/text.h"
#include "passes/check.h"
#include "passes/group_siblings.h"
#include "passes/pick_by_reduction.h"
#include "passes/simplify.h"
#include "passes/specialize.h"
#include "passes/split_packed_products.h"
#include "passes/store_outputs.h"
#include "rabbet/error.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

TEST(Pipeline, AnUnknownPassIsAnErrorThatListsTheOthers) {
  EXPECT_EQ(pass_named("simplify").name, "simplify");
  try {
    pass_named("fuse");
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("'fuse'; the passes are store_outputs, simplify"),
              std::string::npos);
  }
}

TEST(Pipeline, AnOutputThatSimplifiesToAnInputKeepsItsOwnMemory) {
  expect_rewrite([](ir::Graph graph) { return run_pipeline(std::move(graph)); },
                 "x = input f32[]\n c = constant f32 1\n a = mul x, c\n b = mul x, c\n output a, b",
                 "x = input f32[]\n a = store x\n b = store x\n output a, b");
}

TEST(Pipeline, KeepsOrigins) {
  const ir::Graph graph = run_pipeline(ir::from_text(R"(
    origin 0 "aten.exp" ""
    origin 1 "aten.bmm" ""
    x = input f32[1, 3, 1]
    w = input f32[1, 1, 3]
    e = exp x @0
    p = contract e, w @1
    output p)"));
  for (const ir::Node& node : graph.nodes()) {
    if (!node.as<ir::Input>()) {
      EXPECT_EQ(node.origin, name_of(node.operation) == "exp" ? 0 : 1);
    }
  }
}

TEST(Specialize, GivesSizesTheirValuesAndKeepsTheirMarks) {
  const ir::Graph graph = ir::from_text(R"(
    size n = 8
    x = input f32[n, 4]
    s = slice x axis=0 start=1 extent=n - 1
    c = constant i64 n * 2
    output s, c)");
  const std::int64_t sizes[] = {5};
  const int alignments[] = {4};
  EXPECT_EQ(canonical_text(specialize(graph, sizes, alignments)), canonical_text(ir::from_text(R"(
    x = input f32[~5, 4] alignment=4
    s = slice x axis=0 start=1 extent=~4
    c = constant i64 ~10
    output s, c)")));
  const std::int64_t too_small[] = {0};
  EXPECT_THROW(specialize(graph, too_small), Error);
  EXPECT_THROW(specialize(graph, {}), Error);
}

TEST(StoreOutputs, ViewsOfOneValueShareOneStore) {
  expect_rewrite(store_outputs, R"(
    x = input f32[4, 6]
    e = exp x
    t = permute e [1, 0]
    n = neg t
    output t, e, n, e)",
                 R"(
    x = input f32[4, 6]
    e = exp x
    stored = store e
    view = permute stored [1, 0]
    t = permute e [1, 0]
    n = neg t
    m = store n
    output view, stored, m, stored)");
}

TEST(StoreOutputs, ViewsOfMemoryNeedNoStore) {
  expect_unchanged(store_outputs, R"(
    x = input f32[4, 5, 6] strides=[5, 1, 0]
    r = reshape x [20, 6]
    c = call "f"(x) results=[f32[4, 5, 6]]
    s = slice c axis=1 start=1 extent=2
    output x, r, s)");
}

TEST(StoreOutputs, AReshapeThatCannotAliasIsStoredInsteadOfItsBase) {
  const std::string start = R"(
    x = input f32[4, 6]
    e = exp x
    t = permute e [1, 0]
    r = reshape t [24]
  )";
  expect_rewrite(store_outputs, start + "y = slice r axis=0 start=2 extent=5\n output y",
                 start + "s = store r\n y = slice s axis=0 start=2 extent=5\n output y");
}

TEST(StoreOutputs, ACallThatAliasesSharesTheStoreOfAnOutput) {
  const std::string start = "x = input f32[4]\n e = exp x\n";
  expect_rewrite(store_outputs, start + "c = call \"f\"(e) results=[f32[4]] aliases\n output c, e",
                 start + "s = store e\n c = call \"f\"(s) results=[f32[4]] aliases\n output c, s");
}

// The logits of 2 sequences of 5 tokens over 7 classes, and a target for each token.
struct Classifier {
  ir::Graph graph;
  ir::Builder b{graph};
  ValueId x = b.input("x", DType::f32, {2, 5, 4});
  ValueId w = b.input("w", DType::f32, {7, 4});
  ValueId logits = b.linear(x, w, b.input("bias", DType::f32, {7}));
  ValueId target = b.input("target", DType::i64, {2, 5, 1});

  int gathers_left(ValueId output) {
    graph.outputs = {output};
    const ir::Graph result = pick_by_reduction(simplify(graph));
    expect_same_values(graph, result);
    return count_nodes(result, "gather");
  }
};

TEST(PickByReduction, TheTargetsLogitBecomesASum) {
  const std::string start = R"(
    x = input f32[1, 4, 3]
    w = input f32[1, 3, 5]
    target = input i64[1, 4, 1]
    p = contract x, w
    top = max p axes=[2]
  )";
  expect_rewrite(pick_by_reduction, start + R"(
    tops = expand top [1, 4, 5]
    shifted = sub p, tops
    y = gather shifted, target follows=[0, 1, -1]
    output y)",
                 start + R"(
    classes = constant i64 5 [1, 4, 1]
    checked = checked_index target, classes
    wanted = expand checked [1, 4, 5]
    i = iota 5
    row = reshape i [1, 1, 5]
    column = expand row [1, 4, 5]
    hit = eq column, wanted
    zero = constant f32 0 [1, 4, 5]
    alone = select hit, p, zero
    picked = sum alone axes=[2]
    y = sub picked, top
    output y)");
}

TEST(PickByReduction, FollowsLogSoftmaxThroughViews) {
  Classifier c;
  const ValueId rows = c.b.reshape(c.b.log_softmax(c.logits), {10, 7});
  const ValueId target = c.b.reshape(c.target, {1, 10});
  EXPECT_EQ(c.gathers_left(c.b.take_along(c.b.transpose(rows), 0, target)), 0);
}

TEST(PickByReduction, FollowsASliceOfTheRows) {
  Classifier c;
  const ValueId shifted = c.b.slice(c.b.log_softmax(c.logits), 1, 1, 3);
  EXPECT_EQ(c.gathers_left(c.b.take_along(shifted, 2, c.b.slice(c.target, 1, 0, 3))), 0);
}

TEST(PickByReduction, ServesAReductionThatStandsBesideTheGather) {
  Classifier c;
  const ValueId picked = c.b.take_along(c.logits, 2, c.target);
  EXPECT_EQ(c.gathers_left(c.b.sub(c.b.logsumexp(c.logits, {2}, true), picked)), 0);
}

TEST(PickByReduction, GathersOtherOperandsOnTheWay) {
  Classifier c;
  const ValueId weights = c.b.input("weights", DType::f32, {7});
  const ValueId weighted = c.b.mul(c.b.log_softmax(c.logits), weights);
  EXPECT_EQ(c.gathers_left(c.b.take_along(weighted, 2, c.target)), 1);
}

TEST(PickByReduction, LeavesAProductThatIsReducedAlongAnotherAxis) {
  Classifier c;
  EXPECT_EQ(c.gathers_left(c.b.take_along(c.b.log_softmax(c.logits, 1), 2, c.target)), 1);
}

TEST(PickByReduction, LeavesAGatherOfSeveralElementsFromARow) {
  Classifier c;
  const ValueId two = c.b.concat({c.target, c.target}, 2);
  EXPECT_EQ(c.gathers_left(c.b.take_along(c.b.log_softmax(c.logits), 2, two)), 1);
}

ir::Graph split(ir::Graph graph) {
  return split_packed_products(std::move(graph), 4);
}

constexpr const char* packed_inputs = R"(
    x = input f32[1, 4, 3]
    w = input f32[1, 3, 10]
    bias = input f32[1, 10]
)";

std::string packed_product(const std::string& rest) {
  return std::string(packed_inputs) + R"(
    p = contract x, w
    r = reshape p [4, 10]
    biases = expand bias [4, 10]
    h = add r, biases
    a = slice h axis=1 start=0 extent=5
  )" + rest;
}

TEST(SplitPackedProducts, ChunksBecomeProductsOverSlicesOfTheWeight) {
  expect_rewrite(split,
                 packed_product("b = slice h axis=1 start=5 extent=5\n y = mul a, b\n output y"),
                 std::string(packed_inputs) + R"(
    w0 = slice w axis=2 start=0 extent=5
    w1 = slice w axis=2 start=5 extent=5
    p0 = contract x, w0
    p1 = contract x, w1
    r0 = reshape p0 [4, 5]
    r1 = reshape p1 [4, 5]
    bias0 = slice bias axis=1 start=0 extent=5
    bias1 = slice bias axis=1 start=5 extent=5
    biases0 = expand bias0 [4, 5]
    biases1 = expand bias1 [4, 5]
    a = add r0, biases0
    b = add r1, biases1
    y = mul a, b
    output y)");
}

TEST(SplitPackedProducts, LeavesPiecesThatAreOnlyViewedByCalls) {
  expect_unchanged(split, packed_product(R"(
    b = slice h axis=1 start=5 extent=5
    t = permute b [1, 0]
    y = call "attention"(a, t) results=[f32[4, 5]]
    output y)"));
}

TEST(SplitPackedProducts, LeavesPiecesThatOverlapAndProductsThatAreAlsoReadWhole) {
  expect_unchanged(split,
                   packed_product("b = slice h axis=1 start=4 extent=5\n y = mul a, b\n output y"));
  expect_unchanged(
      split, packed_product("b = slice h axis=1 start=5 extent=5\n y = mul a, b\n output y, r"));
}

TEST(SplitPackedProducts, ThePiecesBecomeSiblingsUnlessGroupingIsOff) {
  const ir::Graph graph = ir::from_text(
      packed_product("b = slice h axis=1 start=5 extent=5\n y = mul a, b\n output y"));
  EXPECT_EQ(sibling_groups(run_pipeline(graph)), std::vector{2});
  EXPECT_EQ(count_nodes(run_pipeline(graph, {.sibling_limit = 1}), "contract"), 1);
}

}  // namespace
}  // namespace rabbet::passes
