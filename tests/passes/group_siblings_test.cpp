#include "passes/group_siblings.h"

#include <gtest/gtest.h>

#include <ctime>
#include <random>

#include "ir/builder.h"
#include "ir/text.h"
#include "ir/view_chain.h"
#include "passes/check.h"
#include "passes/pipeline.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;
using Sizes = std::vector<int>;

ir::Graph group(ir::Graph graph) {
  return group_siblings(std::move(graph), 4);
}

class GroupSiblings : public testing::Test {
 protected:
  ValueId input(Shape shape, DType dtype = DType::f32) {
    return b.input("", dtype, std::move(shape));
  }

  // The sizes of the groups that the whole pipeline finds, having checked the values.
  Sizes groups(std::vector<ValueId> outputs, int limit = 4) {
    graph.outputs = std::move(outputs);
    result = run_pipeline(graph, {limit});
    expect_same_values(graph, result);
    EXPECT_EQ(count_nodes(result, "concat"), 0);
    return sibling_groups(result);
  }

  // x [2, 8, 6] times a weight [3, 4, 6], as (b, m, k), (h, n, k) -> (b, h, m, n).
  ValueId project_to_heads(ValueId x) {
    const ValueId weight = b.reshape(input({3, 4, 6}, DType::f16), {12, 6});
    const ValueId product = b.matmul(x, b.transpose(weight), DType::f32);
    return b.permute(b.reshape(product, {2, 8, 3, 4}), {0, 2, 1, 3});
  }

  ir::Graph graph, result;
  ir::Builder b{graph};
};

TEST_F(GroupSiblings, ThreeProductsBecomeOneWithThreeResults) {
  const std::string inputs = R"(
    x = input f32[1, 16, 8]
    a = input f32[1, 8, 8]
    b = input f32[1, 8, 8]
    c = input f32[1, 8, 8]
  )";
  expect_rewrite(
      group, inputs + "p = contract x, a\n q = contract x, b\n r = contract x, c\n output p, q, r",
      inputs + "p, q, r = contract x, a, b, c\n output p, q, r");
}

TEST_F(GroupSiblings, AProductThatReadsAMemberStaysOut) {
  const std::string inputs =
      "a = input f32[1, 4, 4]\n b = input f32[1, 4, 4]\n c = input f32[1, 4, 4]\n";
  expect_rewrite(group,
                 inputs + "p = contract a, b\n q = contract a, c\n r = contract a, q\n output p, r",
                 inputs + "p, q = contract a, b, c\n r = contract a, q\n output p, r");
}

TEST_F(GroupSiblings, ASharedRightOperandIsTransposedToTheLeft) {
  const std::string inputs =
      "x = input f32[1, 2, 4]\n y = input f32[1, 3, 4]\n w = input f32[1, 4, 5]\n";
  expect_rewrite(group, inputs + "p = contract x, w\n q = contract y, w\n output p, q", inputs + R"(
    wt = permute w [0, 2, 1]
    xt = permute x [0, 2, 1]
    yt = permute y [0, 2, 1]
    pt, qt = contract wt, xt, yt
    p = permute pt [0, 2, 1]
    q = permute qt [0, 2, 1]
    output p, q)");
}

TEST_F(GroupSiblings, HeadsWithWideResultsAndTheirOwnCasts) {
  const ValueId x = input({2, 8, 6}, DType::f16);
  const ValueId q = b.cast(project_to_heads(x), DType::f16);
  const ValueId k = b.cast(project_to_heads(x), DType::f16);
  EXPECT_EQ(groups({q, k, project_to_heads(x)}), Sizes{3});
  EXPECT_EQ(count_nodes(result, "cast"), 2);
}

TEST_F(GroupSiblings, AThirdResultTransposedByItsOutputMap) {
  const ValueId x = input({2, 8, 6}, DType::f16);
  const ValueId v = b.store(b.transpose(project_to_heads(x)));
  EXPECT_EQ(groups({project_to_heads(x), project_to_heads(x), v}), Sizes{3});
  EXPECT_EQ(result.shape(result.outputs[2]), (Shape{2, 3, 4, 8}));
}

TEST_F(GroupSiblings, AThirdResultTransposedBySwappedLoops) {
  const ValueId x = input({2, 8, 6}, DType::f16);
  const ValueId columns = b.reshape(b.permute(x, {2, 0, 1}), {6, 16});
  const ValueId product = b.matmul(input({12, 6}, DType::f16), columns, DType::f32);
  const ValueId v = b.permute(b.reshape(product, {3, 4, 2, 8}), {2, 0, 1, 3});
  EXPECT_EQ(groups({project_to_heads(x), project_to_heads(x), v}), Sizes{3});
}

TEST_F(GroupSiblings, RowLoopsInAnotherOrderAreSwappedToAgree) {
  const ValueId x = input({2, 3, 4, 6});
  const ValueId swapped = b.reshape(b.permute(x, {2, 0, 1, 3}), {24, 6});
  EXPECT_EQ(groups({b.matmul(swapped, input({6, 5})), b.matmul(x, input({6, 7}))}), Sizes{2});
  for (const ir::Node& node : result.nodes()) {
    EXPECT_FALSE(node.as<ir::Contract>() && ir::needs_copy(result, node.operands[0]));
  }
}

TEST_F(GroupSiblings, LoopsOfKAreSwappedOnlyWhereTheWeightNeedsNoCopy) {
  const ValueId x = input({5, 2, 3});
  const ValueId plain = b.matmul(b.reshape(x, {5, 6}), input({6, 4}));
  const ValueId swapped = b.reshape(b.transpose(x), {5, 6});
  const ValueId weight = b.reshape(b.transpose(input({2, 3, 4}), 0, 1), {6, 4});
  EXPECT_EQ(groups({plain, b.matmul(swapped, weight)}), Sizes{2});
  EXPECT_EQ(groups({plain, b.matmul(swapped, input({6, 4}))}), Sizes{});
}

TEST_F(GroupSiblings, BatchLoopsAreSwappedToAgree) {
  const ValueId x = input({2, 3, 4, 5});
  const ValueId swapped = b.matmul(b.transpose(x, 0, 1), b.transpose(input({2, 3, 5, 6}), 0, 1));
  EXPECT_EQ(groups({swapped, b.matmul(x, input({2, 3, 5, 7}))}), Sizes{2});
}

TEST_F(GroupSiblings, TheSameValueInOtherRolesOrPlacesIsNotShared) {
  const ValueId x = input({4, 4});
  EXPECT_EQ(groups({b.matmul(x, input({4, 4})), b.matmul(b.transpose(x), input({4, 4}))}), Sizes{});
  EXPECT_EQ(groups({b.matmul(b.slice(x, 0, 0, 2), input({4, 4})),
                    b.matmul(b.slice(x, 0, 1, 2), input({4, 4}))}),
            Sizes{});
}

TEST_F(GroupSiblings, OtherViewsToTheSameElementsAreShared) {
  const ValueId x = input({4, 6});
  const ValueId rows = b.slice(x, 0, 1, 2);
  const ValueId flat = b.reshape(b.slice(b.reshape(x, {24}), 0, 6, 12), {2, 6});
  EXPECT_EQ(groups({b.matmul(rows, input({6, 3})), b.matmul(flat, input({6, 3}))}), Sizes{2});
}

TEST_F(GroupSiblings, BatchedBytesWithALateWeightAndASharedConsumer) {
  const ValueId x = input({2, 8, 6}, DType::i8);
  const auto product = [&] {
    const ValueId weight = b.convert(input({2, 5, 6}, DType::i8), DType::f32);
    return b.cast(b.matmul(b.convert(x, DType::f32), b.transpose(weight)), DType::i32);
  };
  const ValueId first = product();
  EXPECT_EQ(groups({b.add(first, product())}), Sizes{2});
}

TEST_F(GroupSiblings, MembersMayDifferInColumnsAndDtypeAndHaveFewRows) {
  for (const Size& rows : {Size(10), Size(1), Size::varying(3)}) {
    const ValueId x = input({rows, 20}, DType::bf16);
    const ValueId narrow = b.matmul(x, input({20, 40}, DType::bf16));
    EXPECT_EQ(groups({narrow, b.matmul(x, input({20, 80}, DType::bf16), DType::f32)}), Sizes{2});
  }
}

TEST_F(GroupSiblings, TheLimitCapsEachGroup) {
  const ValueId x = input({4, 4});
  std::vector<ValueId> products;
  for (int i = 0; i < 7; ++i) {
    products.push_back(b.linear(x, input({3, 4}), input({3})));
  }
  EXPECT_EQ(groups(products), (Sizes{4, 3}));
  EXPECT_EQ(groups(products, 3), (Sizes{3, 3}));
  EXPECT_EQ(groups(products, 1), Sizes{});
}

TEST_F(GroupSiblings, TwoGroupsNeverFormACycle) {
  const ValueId x = input({4, 4});
  const ValueId y = input({4, 4});
  const ValueId p = b.matmul(x, input({4, 4}));
  const ValueId q = b.matmul(y, input({4, 4}));
  EXPECT_EQ(groups({b.matmul(y, p), b.matmul(x, q)}), Sizes{2});
}

TEST_F(GroupSiblings, HoistingNeverReordersOrderedCalls) {
  expect_unchanged(group, R"(
    x = input f32[1, 4, 4]
    a = input f32[1, 4, 4]
    b = input f32[1, 4, 4]
    p = contract x, a
    sent = call "send"(p) results=[f32[1, 4, 4]] ordered
    received = call "receive"(b) results=[f32[1, 4, 4]] ordered
    q = contract x, received
    output sent, q)");

  const ir::Graph hoisted = group(ir::from_text(R"(
    x = input f32[1, 4, 4]
    a = input f32[1, 4, 4]
    p = contract x, a
    first = call "first"(a) results=[f32[1, 4, 4]] ordered
    second = call "second"(a) results=[f32[1, 4, 4]] ordered
    q = contract x, second
    output p, q)"));
  EXPECT_EQ(sibling_groups(hoisted), Sizes{2});
  ASSERT_TRUE(hoisted.node(2).as<ir::Call>());
  EXPECT_EQ(hoisted.node(2).as<ir::Call>()->name, "first");
}

TEST_F(GroupSiblings, AProductStaysAfterTheStartOfACollective) {
  expect_unchanged(group, R"(
    x = input f32[1, 4, 4]
    a = input f32[1, 4, 4]
    b = input f32[1, 4, 4]
    p = contract x, a
    sum = call "all_reduce"(p) results=[f32[1, 4, 4]] ordered aliases
    q = contract x, b
    output sum, q)");
}

// A cycle would make the pass throw, since it could not put operands first.
TEST_F(GroupSiblings, RandomGraphsKeepTheirValues) {
  int grouped = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    graph = {};
    std::vector<ValueId> values{input({4, 4}), input({4, 4})};
    const auto any = [&] {
      const ValueId value = random() % 4 == 0 ? input({4, 4}) : values[random() % values.size()];
      const ValueId split = b.reshape(value, {2, 2, 4});
      const ValueId views[] = {value, value, b.transpose(value),
                               b.reshape(b.transpose(split, 0, 1), {4, 4})};
      return views[random() % 4];
    };
    for (int i = 0; i < 14; ++i) {
      const ValueId left = any();
      const ValueId value = random() % 4 == 0 ? b.add(left, any()) : b.matmul(left, any());
      values.push_back(b.map(MapOp::tanh, {value}));
    }
    const int limit = 2 + static_cast<int>(seed % 4);
    for (int size : groups(values, limit)) {
      EXPECT_LE(size, limit);
      ++grouped;
    }
  }
  EXPECT_GT(grouped, 600);
}

TEST_F(GroupSiblings, TimeGrowsAboutLinearly) {
  // Every step has siblings of its own, and shares its weights with all the steps it depends on.
  const auto seconds_for = [&](int steps) {
    graph = {};
    const ValueId weights[] = {input({4, 4}), input({4, 4}), input({4, 4})};
    ValueId state = input({4, 4});
    for (int i = 0; i < steps; ++i) {
      state = b.mul(b.matmul(state, weights[0]), b.matmul(state, weights[1]));
      state = b.matmul(state, weights[2]);
    }
    graph.outputs = {state};
    const std::clock_t start = std::clock();
    EXPECT_EQ(sibling_groups(run_pipeline(graph)), Sizes(steps, 2));
    return static_cast<double>(std::clock() - start);
  };
  const double small = seconds_for(250);
  EXPECT_LT(seconds_for(8000), small * 32 * 6);
}

}  // namespace
}  // namespace rabbet::passes
