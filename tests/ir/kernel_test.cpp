// The printer and the verifier of kernels, on one kernel that has every part of the form.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "error_of.h"
#include "ir/kernel_text.h"
#include "ir/verify_kernel.h"

namespace rabbet::ir {
namespace {

using namespace scalar;
using enum DType;
using testing::HasSubstr;

Index row(int extent) {
  return Index::variable(row_variable, extent);
}

Index column(int extent) {
  return Index::variable(column_variable, extent);
}

// Block-sparse attention over int8 keys with a padding mask: 8 queries, 16 keys, 4 features.
Kernel attention() {
  const Program keys{1,
                     4,
                     16,
                     {},
                     {{1, column(16) * 4 + row(4)}},
                     {{Position{column(16)}, i64},
                      {scalar::Constant{Size::varying(12)}, i64},
                      {Apply{MapOp::lt}, boolean, {0, 1}},
                      {Load{0, true}, i8, {2}},
                      {Apply{MapOp::cast}, f32, {3}},
                      {Yield{}, bf16, {4}}}};
  const Program softmax{1,
                        8,
                        16,
                        {},
                        {},
                        {{Accumulator{0}, f32},
                         {Running{ReduceKind::max}, f32, {0}},
                         {Apply{MapOp::sub}, f32, {0, 1}},
                         {Apply{MapOp::exp}, f32, {2}},
                         {Running{ReduceKind::sum}, f32, {3}},
                         {Yield{}, bf16, {3}}}};
  const Program blocks{
      1, 2, 2, {}, {{3, row(2) * 2 + column(2)}}, {{Load{0}, boolean}, {Yield{}, boolean, {0}}}};
  const Program result{1,
                       8,
                       4,
                       {},
                       {{4, row(8) * 4 + column(4), true}},
                       {{Accumulator{0}, f32},
                        {Carried{4}, f32},
                        {Apply{MapOp::div}, f32, {0, 1}},
                        {scalar::Store{0}, bf16, {2}}}};
  return {.name = "attention",
          .buffers = {{bf16, 32}, {i8, 48, 1}, {bf16, 64}, {boolean, 4}, {bf16, 32}},
          .product = Product{{Chained{}}, bf16, 16, BlockMask{4, 8, blocks}},
          .parts = {{{{Matrix{2, 0, 0, 4, 1}}}, result, BlockMask{4, 2, blocks}}},
          .links = {{{{Matrix{0, 0, 0, 4, 1}}, bf16, 4}, {{{keys}}, softmax}}}};
}

// The maximum of each row that a tensor of indices picks.
Kernel picked_maxima() {
  const Index picked = Index::variable(first_data_variable, 10);
  const Program program{1,
                        8,
                        4,
                        Grouping{Axis::column, 4},
                        {{0, row(8)}, {1, picked * 4 + column(4)}, {2, row(8), true}},
                        {{Load{0}, i64},
                         {Load{1}, f32, {0}},
                         {scalar::Reduce{ReduceKind::max}, f32, {1}},
                         {scalar::Store{2, true}, f32, {2}}}};
  return {.name = "loop_max", .buffers = {{i64, 8}, {f32, 40}, {f32, 8}}, .parts = {{{}, program}}};
}

TEST(KernelText, ShowsEveryPartOfTheForm) {
  EXPECT_EQ(to_text(attention()), R"(kernel attention
  b0 = buffer bf16[32] alignment=16
  b1 = buffer i8[48] alignment=1
  b2 = buffer bf16[64] alignment=16
  b3 = buffer boolean[4] alignment=16
  b4 = buffer bf16[32] alignment=16
  link 0
    product bf16 K=4
      left = b0 offset=0 strides=[0, 4, 1]
    right 0 = program [1, 4, 16]
      %0 = position column : i64
      %1 = constant ~12 : i64
      %2 = lt %0, %1 : boolean
      %3 = masked_load b1[row + column * 4] %2 : i8
      %4 = cast %3 : f32
      %5 = yield %4 : bf16
    program [1, 8, 16]
      %0 = accumulator 0 : f32
      %1 = running_max %0 : f32
      %2 = sub %0, %1 : f32
      %3 = exp %2 : f32
      %4 = running_sum %3 : f32
      %5 = yield %3 : bf16
  product bf16 K=16
    left = chained
    visited_k block=[4, 8] = program [1, 2, 2]
      %0 = load b3[row * 2 + column] : boolean
      %1 = yield %0 : boolean
  part 0
    right 0 = b2 offset=0 strides=[0, 4, 1]
    visited_tiles block=[4, 2] = program [1, 2, 2]
      %0 = load b3[row * 2 + column] : boolean
      %1 = yield %0 : boolean
    program [1, 8, 4]
      %0 = accumulator 0 : f32
      %1 = carried link.%4 : f32
      %2 = div %0, %1 : f32
      %3 = store b4[row * 4 + column] %2 : bf16
)");
}

TEST(KernelText, ShowsGroupsAndIndicesReadFromTensors) {
  EXPECT_THAT(to_text(picked_maxima()), HasSubstr(R"(
    program [1, 8, 4] groups of 4 columns
      %0 = load b0[row] : i64
      %1 = load b1[column + %0 * 4] %0 : f32
      %2 = reduce_max %1 : f32
      %3 = store b2[row] per_group %2 : f32
)"));
}

// Each test breaks one of these, and `verdict` makes it whole again.
class VerifyKernel : public testing::Test {
 protected:
  std::string verdict() {
    std::string message = test::error_of<InternalError>([&] {
      verify(chain);
      verify(loop);
    });
    EXPECT_THAT(to_text(chain) + to_text(loop), HasSubstr("kernel loop_max"));
    chain = attention();
    loop = picked_maxima();
    return message;
  }

  Program& keys() { return std::get<Program>(chain.links[0].part.rights[0].source); }
  Program& softmax() { return chain.links[0].part.program; }
  Program& result() { return chain.parts[0].program; }
  Program& maxima() { return loop.parts[0].program; }

  Kernel chain = attention();
  Kernel loop = picked_maxima();
};

TEST_F(VerifyKernel, AcceptsWholeKernels) {
  EXPECT_EQ(verdict(), "no error");
}

TEST_F(VerifyKernel, RejectsBadInstructions) {
  result().instructions[2].operands[1] = 3;
  EXPECT_EQ(verdict(),
            "internal error in Rabbet: kernel attention: part 0: %2: it reads %3, which is not an "
            "earlier instruction");
  result().instructions[2].operands.pop_back();
  EXPECT_THAT(verdict(), HasSubstr("%2: it has 1 operands instead of 2"));
  keys().instructions[4] = {Apply{MapOp::exp}, f32, {3}};
  EXPECT_THAT(verdict(), HasSubstr("link 0, right operand 0: %4: exp takes floats, but its"));
  keys().instructions[4].operation = Apply{MapOp::convert};
  EXPECT_THAT(verdict(), HasSubstr("convert belongs in graphs"));
  keys().instructions[5].operands = {3};
  EXPECT_THAT(verdict(), HasSubstr("%5: its operand %3 is i8 instead of f32"));
  result().instructions[0].operation = Accumulator{1};
  EXPECT_THAT(verdict(), HasSubstr("it reads accumulator 1, but there are 1"));
  result().instructions.pop_back();
  EXPECT_THAT(verdict(), HasSubstr("part 0: the program stores nothing"));
  result().instructions[1] = {Partner{3}, f32, {0}};
  EXPECT_THAT(verdict(), HasSubstr("a partner at distance 3 does not fit 4 columns"));
}

TEST_F(VerifyKernel, RejectsBadAccesses) {
  loop.buffers[1].elements = 39;
  EXPECT_THAT(verdict(), HasSubstr("column + %0 * 4 reaches element 39 of b1, which has 39"));
  maxima().accesses[0].buffer = 7;
  EXPECT_THAT(verdict(), HasSubstr("%0: there is no buffer b7"));
  maxima().instructions[0].operation = Load{5};
  EXPECT_THAT(verdict(), HasSubstr("%0: there is no access 5"));
  maxima().instructions[1].operands.clear();
  EXPECT_THAT(verdict(), HasSubstr("%1: it has 0 operands instead of 1"));
  maxima().accesses[0].offset = row(4);
  EXPECT_THAT(verdict(), HasSubstr("is made for an extent of 4, but the space has 8"));
  loop.buffers[2].dtype = bf16;
  EXPECT_THAT(verdict(), HasSubstr("%3: it is f32 instead of bf16"));
  maxima().accesses[2].buffer = 1;
  EXPECT_THAT(verdict(), HasSubstr("it reads b1[column + %0 * 4] while the kernel writes"));
  loop.buffers[0].by_value = true;
  EXPECT_THAT(verdict(), HasSubstr("b0: a buffer that is passed by value cannot have 8 elements"));
}

TEST_F(VerifyKernel, RejectsBadReductions) {
  maxima().grouping.reset();
  EXPECT_THAT(verdict(), HasSubstr("it reduces, but the program has no reduction groups"));
  maxima().instructions[3].operands = {1};
  EXPECT_THAT(verdict(), HasSubstr("a value that differs within the group"));
  softmax().grouping = {Axis::column, 4};
  EXPECT_THAT(verdict(), HasSubstr("only a link without reduction groups may keep a running"));
  softmax().instructions[4].operation = Running{ReduceKind::max};
  EXPECT_THAT(verdict(), HasSubstr("link 0: %4: the program has a running maximum already"));
  softmax().instructions[5].operands = {4};
  EXPECT_THAT(verdict(), HasSubstr("it reads the running sum %4"));
  result().instructions[1].operation = Carried{3};
  EXPECT_THAT(verdict(), HasSubstr("no link before this product has a running total at %3"));
  chain.buffers.push_back({f32, 128});
  softmax().accesses.push_back({5, row(8) * 16 + column(16), true});
  softmax().instructions[4] = {scalar::Store{0}, f32, {3}};
  EXPECT_THAT(verdict(), HasSubstr("it stores a value that depends on the running maximum"));
}

TEST_F(VerifyKernel, RejectsBadOperands) {
  chain.buffers[2].elements = 63;
  EXPECT_THAT(verdict(), HasSubstr("part 0, right operand 0: [1, 16, 4] with strides [0, 4, 1] at "
                                   "offset 0 does not lie within the 63 elements of b2"));
  chain.buffers[0].dtype = f16;
  EXPECT_THAT(verdict(), HasSubstr("left operand: b0 is f16, but the product is in bf16"));
  result().accesses[0].buffer = 0;
  EXPECT_THAT(verdict(), HasSubstr("b0 is written by the same kernel"));
  keys().rows = 3;
  EXPECT_THAT(verdict(), HasSubstr("the program runs over [1, 3, 16] instead of [1, 4, 16]"));
  keys().instructions.pop_back();
  EXPECT_THAT(verdict(), HasSubstr("the program yields nothing"));
  keys().instructions[4] = {Accumulator{0}, f32};
  EXPECT_THAT(verdict(), HasSubstr("it reads accumulator 0, but there are 0"));
}

TEST_F(VerifyKernel, RejectsBadChainsAndMasks) {
  chain.product->k = 8;
  EXPECT_THAT(verdict(), HasSubstr("K is 8, but the link before it has 16 columns"));
  chain.product->left = {Matrix{0, 0, 0, 0, 1}};
  EXPECT_THAT(verdict(), HasSubstr("it follows a link, but is not chained"));
  chain.links.clear();
  EXPECT_THAT(verdict(), HasSubstr("left operand: it is chained, but"));
  chain.product->visited_k->columns = 4;
  EXPECT_THAT(verdict(),
              HasSubstr("blocks of K: the program runs over [1, 2, 2] instead of [1, 2, 4]"));
  chain.links[0].part.visited_tiles = chain.product->visited_k;
  EXPECT_THAT(verdict(), HasSubstr("link 0: a link, or a part with"));
  loop.parts.push_back(loop.parts[0]);
  EXPECT_THAT(verdict(), HasSubstr("part 0: one of several parts may only be pointwise, or"));
  loop.parts.clear();
  EXPECT_THAT(verdict(), HasSubstr("parts: a loop kernel cannot have 0"));
}

}  // namespace
}  // namespace rabbet::ir
