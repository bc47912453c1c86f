// Whether the result of a norm is stored, or computed by the loop that reads it.
#include <gtest/gtest.h>

#include <algorithm>

#include "fusion/simulate.h"
#include "ir/builder.h"

namespace rabbet::fusion {
namespace {

using ir::ValueId;

constexpr std::int64_t length = 512;

class MovableValues : public testing::Test {
 protected:
  // Of the values in scratch memory, those with at least half as many elements as x.
  std::int64_t large_scratch_values(ValueId result) {
    graph.outputs = {result};
    EXPECT_EQ(disagreement(graph), "");
    return std::ranges::count_if(plan(graph).schedule.buffers, [](const Buffer& buffer) {
      return buffer.kind == Buffer::Kind::scratch && ir::span(buffer.layout) >= 2 * length;
    });
  }

  ValueId centred() { return build.map(MapOp::tanh, {build.sub(x, build.mean(x, {1}, true))}); }

  ir::Graph graph;
  ir::Builder build{graph};
  ValueId x = build.input("x", DType::f32, {4, length});
};

TEST_F(MovableValues, ASoftmaxBeforeAnotherReductionStoresOnlyItsStatistics) {
  EXPECT_EQ(large_scratch_values(build.sum(build.softmax(x), {0})), 0);
}

TEST_F(MovableValues, ANormBeforeAnotherIsComputedInThatOnesKernel) {
  EXPECT_EQ(large_scratch_values(build.logsumexp(centred(), {0})), 0);
}

TEST_F(MovableValues, WhatAnEpilogueReadsTwiceIsComputedThere) {
  const ValueId gate = build.map(MapOp::tanh, {x});
  const ValueId y =
      build.matmul(build.input("a", DType::f32, {4, 2}), build.input("b", DType::f32, {2, length}));
  EXPECT_EQ(large_scratch_values(build.concat({build.mul(y, gate), build.add(y, gate)}, 0)), 0);
}

TEST_F(MovableValues, WhatOverlappingWindowsReadIsStored) {
  const ValueId y = centred();
  const auto tap = [&](int start) { return build.slice(y, 1, start, length - 2); };
  EXPECT_EQ(large_scratch_values(build.add(build.add(tap(0), tap(1)), tap(2))), 1);
}

}  // namespace
}  // namespace rabbet::fusion
