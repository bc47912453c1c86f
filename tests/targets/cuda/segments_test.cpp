// What can be told of the kernels of segmented products without a GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "targets/cuda/planned.h"
#include "targets/cuda/ptx.h"

namespace rabbet::cuda::testing {
namespace {

using ::testing::HasSubstr;

const std::vector forms{ir::Form::segments, ir::Form::saving_operand_program};

Graph gated_experts(const Size& rows, DType dtype = DType::bf16) {
  Graph graph;
  const Value tokens = graph.input("tokens", dtype, {4096, 1024});
  const Value x = graph.take(tokens, 0, graph.input("order", DType::i64, {rows}));
  const Value weights = graph.transpose(graph.input("weights", dtype, {64, 1024, 1024}));
  const Value ends = graph.input("ends", DType::i32, {64});
  const Value both = graph.segmented_matmul(Segmented::rows, x, weights, ends);
  graph.output(graph.mul(graph.silu(graph.slice(both, 1, 0, 512)), graph.slice(both, 1, 512, 512)));
  return graph;
}

Graph weight_gradient(const TensorSpec& gradient) {
  Graph graph;
  graph.output(graph.segmented_matmul(Segmented::k, graph.input("gradient", gradient),
                                      graph.input("x", DType::bf16, {8192, 1024}),
                                      graph.input("ends", DType::i32, {64})));
  return graph;
}

class SegmentKernels : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvrtc()) {
      GTEST_SKIP() << "NVRTC is not installed";
    }
  }

  static void expect_one_lean_kernel(const Planned& planned, const std::string& choice) {
    const auto cubins = planned.compile(choice);
    ASSERT_EQ(cubins.size(), 1);
    SCOPED_TRACE(cubins[0]->log());
    EXPECT_EQ(cubins[0]->spilled_bytes(), 0);
    EXPECT_EQ(cubins[0]->log().find("Potential Performance Loss"), std::string::npos);
  }
};

TEST_F(SegmentKernels, GatheredRowsAreFencedBeforeWgmmaReadsThem) {
  const Planned planned(gated_experts(32768), "sm_90a", forms);
  expect_one_lean_kernel(planned, "fused:cooperative_128x256");
  const Ptx ptx({"kernel", planned.source("fused:cooperative_128x256")});
  EXPECT_TRUE(ptx.has({"cp.async.mbarrier.arrive.noinc"}));
  EXPECT_TRUE(ptx.has_path({"mbarrier.try_wait"}, {"wgmma.mma_async"}));
  EXPECT_FALSE(ptx.has_path({"mbarrier.try_wait"}, {"wgmma.mma_async"}, {{"fence.proxy.async"}}));
}

TEST_F(SegmentKernels, FewTokensTakeTheFewRowsKernelOnAnyGpu) {
  for (const char* architecture : {"sm_90a", "sm_80"}) {
    expect_one_lean_kernel(Planned(gated_experts(16), architecture, forms), "fused:few_rows");
  }
}

TEST_F(SegmentKernels, SegmentsOfKAreOneKernel) {
  const Planned planned(weight_gradient({DType::bf16, {512, 8192}, {1, 512}}));
  expect_one_lean_kernel(planned, "fused:");
}

TEST(SegmentRefusals, LeaveThePaddedBatch) {
  const Planned planned(weight_gradient({DType::bf16, {512, 8192}}));
  EXPECT_THAT(planned.choice("fused").rejected, HasSubstr("along its contiguous axis"));
  EXPECT_EQ(planned.choice("padded").rejected, "");
}

TEST(SegmentSource, IsTheSameForAnotherNumberOfTokens) {
  const auto source = [](std::int64_t rows) {
    return Planned(gated_experts(Size::varying(rows)), "sm_90a", forms)
        .source("fused:pingpong_64x64");
  };
  EXPECT_EQ(source(20000), source(3333));
}

}  // namespace
}  // namespace rabbet::cuda::testing
