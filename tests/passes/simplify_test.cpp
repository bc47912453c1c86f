#include "passes/simplify.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "interpreter/interpreter.h"
#include "ir/text.h"
#include "ir/view_chain.h"
#include "passes/check.h"
#include "passes/rules.h"
#include "rabbet/error.h"

namespace rabbet::passes {
namespace {

struct Example {
  std::string inputs, before, after;  // the last two each define y
};

const std::multimap<std::string_view, Example>& examples() {
  const std::string matrix = "x = input f32[4, 6]\n";
  const std::string row = "x = input f32[1, 6]\n";
  const std::string empty = "x = input f32[4, 0]\n";
  static const std::multimap<std::string_view, Example> table{
      {"empty_value", {empty, "y = exp x", "y = constant f32 0 [4, 0]"}},
      {"reduce_nothing", {empty, "y = sum x axes=[1]", "y = constant f32 0 [4, 1]"}},
      {"reduce_nothing", {empty, "y = product x axes=[0, 1]", "y = constant f32 1 [1, 1]"}},
      {"reduce_one", {row, "e = exp x\n y = max e axes=[0]", "y = exp x"}},
      {"reduce_one", {row, "y = argmax x axes=[0]", "y = constant i64 0 [1, 6]"}},
      {"reduce_one", {row, "y = argmin x axes=[0, 1]", "y = argmin x axes=[1]"}},
      {"order_one", {row, "e = exp x\n y = cumsum e axis=0", "y = exp x"}},
      {"order_one", {row, "y = argsort x axis=0 descending", "y = constant i64 0 [1, 6]"}},
      {"narrow_extreme",
       {"x = input bf16[4, 6]\n", "y = min x axes=[1]",
        "w = convert x f32\n m = min w axes=[1]\n y = convert m bf16"}},
      {"product_with_k_zero",
       {"a = input f32[1, 3, 0]\n b = input f32[1, 0, 5]\n", "y = contract a, b",
        "y = constant f32 0 [1, 3, 5]"}},
      {"product_with_k_one",
       {"a = input f32[2, 3, 1]\n b = input f32[2, 1, 5]\n", "y = contract a, b",
        "c = expand a [2, 3, 5]\n d = expand b [2, 3, 5]\n y = mul c, d"}},
      {"concat_without_empty_pieces",
       {matrix + "e = input f32[4, 0]\n", "y = concat x, e, x axis=1", "y = concat x, x axis=1"}},
      {"concat_without_empty_pieces", {matrix, "e = exp x\n y = concat e axis=0", "y = exp x"}},
      {"scatter_nothing",
       {matrix + "s = input f32[0, 6]\n i = input i64[0, 6]\n",
        "e = exp x\n y = scatter e, s, i follows=[-1, 1]", "y = exp x"}},
      {"identity_view", {matrix, "e = exp x\n y = slice e axis=1 start=0 extent=6", "y = exp x"}},
      {"reshape_of_reshape",
       {matrix, "e = exp x\n r = reshape e [24]\n y = reshape r [3, 8]",
        "e = exp x\n y = reshape e [3, 8]"}},
      {"permute_of_permute",
       {"x = input f32[2, 3, 4]\n", "e = exp x\n p = permute e [1, 0, 2]\n y = permute p [0, 2, 1]",
        "e = exp x\n y = permute e [1, 2, 0]"}},
      {"permute_of_unit_axes",
       {row, "e = exp x\n y = permute e [1, 0]", "e = exp x\n y = reshape e [6, 1]"}},
      {"expand_of_expand",
       {"x = input f32[1, 1]\n", "e = exp x\n a = expand e [3, 1]\n y = expand a [3, 2]",
        "e = exp x\n y = expand e [3, 2]"}},
      {"slice_of_slice",
       {"x = input f32[30]\n",
        "e = exp x\n s = slice e axis=0 start=3 extent=9 step=2\n"
        "y = slice s axis=0 start=1 extent=3 step=3",
        "e = exp x\n y = slice e axis=0 start=5 extent=3 step=6"}},
      {"view_of_expand",
       {row, "e = exp x\n a = expand e [4, 6]\n y = reshape a [2, 2, 3, 2]",
        "e = exp x\n r = reshape e [1, 1, 3, 2]\n y = expand r [2, 2, 3, 2]"}},
      {"view_of_expand",
       {row, "e = exp x\n a = expand e [4, 6]\n y = slice a axis=0 start=1 extent=2",
        "e = exp x\n y = expand e [2, 6]"}},
      {"view_of_expand",
       {row, "e = exp x\n a = expand e [4, 6]\n y = permute a [1, 0]",
        "e = exp x\n r = reshape e [6, 1]\n y = expand r [6, 4]"}},
      {"slice_of_concat",
       {matrix, "e = exp x\n c = concat x, e axis=1\n y = slice c axis=1 start=7 extent=3 step=2",
        "e = exp x\n y = slice e axis=1 start=1 extent=3 step=2"}},
      {"product_with_one_right_matrix",
       {"a = input f32[2, 3, 4]\n w = input f32[1, 4, 5]\n",
        "b = expand w [2, 4, 5]\n y = contract a, b",
        "r = reshape a [1, 6, 4]\n p = contract r, w\n y = reshape p [2, 3, 5]"}},
      {"same_dtype", {matrix, "e = exp x\n y = cast e f32", "y = exp x"}},
      {"widen_and_narrow",
       {"x = input bf16[4]\n", "e = exp x\n w = convert e f32\n y = convert w bf16", "y = exp x"}},
      {"widen_and_narrow",
       {"x = input bf16[4]\n", "e = exp x\n w = cast e f32\n y = cast w bf16",
        "e = exp x\n y = cast e bf16"}},
      {"fold_constants",
       {"", "a = constant f32 3\n b = constant f32 4\n y = div a, b", "y = constant f32 0.75"}},
      {"fold_constants", {"", "a = constant i8 100\n y = add a, a", "y = constant i8 -56"}},
      {"fold_constants", {"", "a = constant i64 3\n y = cast a bf16", "y = constant bf16 3"}},
      {"neutral_operand",
       {matrix, "e = exp x\n c = constant f32 1 [4, 6]\n y = mul c, e", "y = exp x"}},
      {"add_and_subtract",
       {"a = input i8[6]\n b = input i8[6]\n", "n = neg a\n s = add n, b\n y = sub s, b",
        "y = neg a"}},
      {"decided_comparison",
       {"", "i = iota 6\n c = constant i64 0 [6]\n y = lt i, c", "y = constant boolean 0 [6]"}},
      {"decided_select",
       {matrix, "e = exp x\n c = constant boolean 0 [4, 6]\n y = select c, x, e", "y = exp x"}},
      {"map_of_expands",
       {row, "a = expand x [4, 6]\n y = exp a", "e = exp x\n y = expand e [4, 6]"}},
  };
  return table;
}

TEST(Rules, EachKeepsTheValuesOfItsExamples) {
  for (const Rule& rule : rules()) {
    SCOPED_TRACE(rule.name);
    const auto [first, last] = examples().equal_range(rule.name);
    // That one has no value to keep, and a test of its own.
    EXPECT_TRUE(first != last || rule.name == "gather_from_nothing");
    for (auto entry = first; entry != last; ++entry) {
      const auto& [inputs, before, after] = entry->second;
      const ir::Graph original = ir::from_text(inputs + before + "\n output y");
      ir::Graph rewritten = original;
      Editor editor(rewritten);
      const Rewritten result = rule.apply(editor, original.outputs.front());
      ASSERT_TRUE(result) << before;
      editor.replace(original.outputs.front(), *result);
      editor.finish();
      for (std::uint64_t seed = 0; seed < 5; ++seed) {
        expect_same_values(original, rewritten, seed);
      }
      expect_rewrite(simplify, inputs + before + "\n output y", inputs + after + "\n output y");
    }
  }
}

TEST(Simplify, AGatherFromAnEmptyAxisStillFails) {
  const ir::Graph graph = simplify(ir::from_text(R"(
    x = input f32[0]
    i = input i64[2]
    y = gather x, i follows=[-1]
    output y)"));
  EXPECT_EQ(count_nodes(graph, "gather"), 0);
  EXPECT_THROW(interpreter::interpret(graph, interpreter::random_inputs(graph, 1)), IndexError);
}

TEST(Simplify, KeepsWhatNanInfinityOrSignedZeroCouldTellApart) {
  for (const std::string line : {"y = mul x, zero", "y = add x, zero", "y = sub zero, x",
                                 "y = div zero, x", "z = sub x, x\n y = max z, zero"}) {
    expect_unchanged(simplify, "x = input f32[]\n zero = constant f32 0\n" + line + "\n output y");
  }
}

TEST(Simplify, FoldsToNanInfinityAndSignedZero) {
  const ir::Graph graph = simplify(ir::from_text(R"(
    zero = constant f32 0 [3]
    one = constant f32 1 [3]
    negative = neg zero
    infinite = div one, negative
    invalid = mul infinite, zero
    output negative, infinite, invalid)"));
  const auto output = [&](int i) {
    return std::get<double>(ir::constant_of(graph, graph.outputs[i])->value);
  };
  EXPECT_TRUE(output(0) == 0 && std::signbit(output(0)));
  EXPECT_EQ(output(1), -INFINITY);
  EXPECT_TRUE(std::isnan(output(2)));
}

TEST(Simplify, AUsersNarrowingCastStays) {
  expect_unchanged(simplify, "x = input f32[4]\n h = cast x bf16\n y = cast h f32\n output y");
  expect_unchanged(simplify, "x = input i32[4]\n h = cast x i8\n y = cast h i32\n output y");
  expect_unchanged(simplify, "c = constant f32 0.1\n y = cast c bf16\n output y");
}

TEST(Simplify, WideningAStoredValueAndNarrowingItBackIsNothing) {
  expect_rewrite(simplify,
                 "x = input f16[4]\n w = cast x f32\n h = cast w f16\n y = exp h\n output y",
                 "x = input f16[4]\n y = exp x\n output y");
}

TEST(Simplify, ASizeThatVariesNeverBecomesALiteral) {
  expect_unchanged(simplify, "n = constant i64 ~7\n y = convert n f32\n output y");
  expect_rewrite(simplify, "n = constant i64 ~7\n c = constant i64 1\n y = add n, c\n output y",
                 "y = constant i64 ~8\n output y");
}

TEST(Simplify, DropsDeadNodesButNotInputsOrOrderedCalls) {
  expect_rewrite(simplify, R"(
    x = input f32[4]
    unused = input f32[2]
    dead = exp x
    pure = call "pure"(dead) results=[f32[4]]
    n = neg x
    sent = call "send"(n) results=[f32[4]] ordered
    output x)",
                 R"(
    x = input f32[4]
    unused = input f32[2]
    n = neg x
    sent = call "send"(n) results=[f32[4]] ordered
    output x)");
}

TEST(Simplify, MergesMasksThatEachLayerRebuilds) {
  const auto layer = [](const std::string& in, const std::string& out) {
    std::string text = R"(
      i# = iota 4
      r# = reshape i# [4, 1]
      c# = reshape i# [1, 4]
      rows# = expand r# [4, 4]
      columns# = expand c# [4, 4]
      mask# = le columns#, rows#
      fill# = constant f32 -1 [4, 4]
      # = select mask#, )" +
                       in + ", fill#\n";
    for (std::size_t at; (at = text.find('#')) != std::string::npos;) {
      text.replace(at, 1, out);
    }
    return text;
  };
  const ir::Graph graph =
      ir::from_text("x = input f32[4, 4]" + layer("x", "a") + layer("a", "b") + "output b");
  const ir::Graph result = simplify(graph);
  EXPECT_EQ(count_nodes(result, "le"), 1);
  EXPECT_EQ(count_nodes(result, "constant"), 1);
  expect_same_values(graph, result);
}

TEST(Simplify, NeverMergesStoresOrCalls) {
  expect_unchanged(simplify, R"(
    x = input f32[4]
    a = store x
    b = store x
    c = call "f"(x) results=[f32[4]]
    d = call "f"(x) results=[f32[4]]
    output a, b, c, d)");
}

TEST(Simplify, ACallsOperandStaysOnTheDevice) {
  const std::string number = "x = input f32[] on_host\n";
  const std::string call = "\n z = call \"f\"(y, x) results=[f32[]]\n output z";
  expect_rewrite(simplify, number + "one = constant f32 1\n y = mul one, x" + call,
                 number + "y = store x" + call);
}

TEST(Simplify, LeavesTheViewsOfAnOutputAsTheyAre) {
  expect_rewrite(simplify, R"(
    x = input f32[1, 6] strides=[9, 1]
    p = permute x [1, 0]
    none = slice p axis=0 start=2 extent=0
    q = permute p [1, 0]
    y = exp q
    output q, none, y)",
                 R"(
    x = input f32[1, 6] strides=[9, 1]
    p = permute x [1, 0]
    none = slice p axis=0 start=2 extent=0
    q = permute p [1, 0]
    y = exp x
    output q, none, y)");
}

TEST(Simplify, ABatchStaysWhereJoiningItToTheRowsWouldCopy) {
  expect_unchanged(simplify, R"(
    a = input f32[2, 3, 4] strides=[16, 4, 1]
    w = input f32[1, 4, 5]
    b = expand w [2, 4, 5]
    y = contract a, b
    output y)");
}

TEST(Simplify, HeadsThatShareTheirKeysStayBatches) {
  expect_unchanged(simplify, R"(
    q = input f32[2, 3, 4]
    k = input f32[1, 4, 5]
    v = input f32[1, 5, 4]
    keys = expand k [2, 4, 5]
    values = expand v [2, 5, 4]
    scores = contract q, keys
    largest = max scores axes=[2]
    centre = expand largest [2, 3, 5]
    difference = sub scores, centre
    weights = exp difference
    y = contract weights, values
    output y)");
}

TEST(Simplify, DropsUpdatesThatWriteNothingNew) {
  expect_rewrite(simplify, "x = input f32[]\n c = constant f32 1\n y = mul x, c\n update x = y",
                 "x = input f32[]");
}

}  // namespace
}  // namespace rabbet::passes
