// Shared memory passes from the generic proxy to TMA only through fence.proxy.async and a barrier.
// A missing fence seldom changes a result, so these tests read the PTX. No GPU is needed.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "targets/cuda/planned.h"
#include "targets/cuda/ptx.h"

namespace rabbet::cuda::testing {
namespace {

const Opcodes proxy_fence{"fence.proxy.async"};
const Opcodes barrier{"bar.warp.sync", "bar.sync"};

void expect_fence_between(const Ptx& ptx, const Opcodes& generic, const Opcodes& hand_over) {
  SCOPED_TRACE(generic.front() + " to " + hand_over.front());
  EXPECT_TRUE(ptx.has_path(generic, hand_over)) << "the kernel has no such hand-over to check";
  EXPECT_FALSE(ptx.has_path(generic, hand_over, {proxy_fence, barrier}));
}

// The kernel adds a residual that lands in borrowed stages, and stores the sum with TMA. So it
// reads shared memory only in those stages, and writes to it from registers only for TMA.
void expect_fences(DType dtype, const std::string& tiling) {
  Graph graph;
  const Value product = graph.linear(graph.input("x", DType::bf16, {2048, 4096}),
                                     graph.input("w", DType::bf16, {4096, 4096}));
  graph.output(
      graph.add(graph.convert(product, dtype), graph.input("residual", dtype, {2048, 4096})));
  const std::string source = Planned(graph).source("fused:" + tiling);
  ASSERT_THAT(source, ::testing::ContainsRegex("borrowed_stages = [1-9]"));

  const Ptx ptx({tiling, source});
  expect_fence_between(ptx, {"mbarrier.init"}, {"cp.async.bulk.tensor.3d.shared"});
  expect_fence_between(ptx, {"ldmatrix", "ld.shared"}, {"mbarrier.arrive"});
  expect_fence_between(ptx, {"stmatrix", "st.shared"}, {"cp.async.bulk.tensor.3d.global"});
}

// The kernel exchanges values across its cluster, but has no fence, and so must never use shared
// memory through the async proxy.
void expect_only_the_generic_proxy(const Graph& graph, const std::string& choice) {
  const Ptx ptx({"kernel", Planned(graph).source(choice)});
  EXPECT_TRUE(ptx.has({"st.async"}));
  EXPECT_FALSE(ptx.has({"cp.async.bulk.tensor", "cp.async.bulk.shared", "cp.async.bulk.global",
                        "cp.reduce.async.bulk", "wgmma"}));
}

class ProxyFences : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvrtc()) {
      GTEST_SKIP() << "NVRTC is not installed";
    }
  }
};

TEST_F(ProxyFences, FollowMatrixInstructionsInACluster) {
  expect_fences(DType::bf16, "cooperative_128x256_cluster2x1");
}

TEST_F(ProxyFences, FollowPlainLoadsAndStores) {
  expect_fences(DType::f32, "cooperative_128x192");
}

TEST_F(ProxyFences, FollowAComputedOperand) {
  Graph graph;
  const Value weight = graph.cast(graph.input("w", DType::i8, {4096, 4096}), DType::bf16);
  graph.output(graph.linear(graph.input("x", DType::bf16, {256, 4096}), weight));
  const Planned planned(graph, "sm_90a", {ir::Form::saving_operand_program});
  const Ptx ptx({"kernel", planned.source("fused:cooperative_128x128")});
  expect_fence_between(ptx, {"st.shared.v4"}, {"mbarrier.arrive"});
}

TEST_F(ProxyFences, TheFewRowsKernelNeedsNone) {
  Graph graph;
  graph.output(graph.linear(graph.input("x", DType::bf16, {8, 8192}),
                            graph.input("w", DType::bf16, {1024, 8192})));
  expect_only_the_generic_proxy(graph, "fused:few_rows");
}

TEST_F(ProxyFences, ALoopOverAClusterNeedsNone) {
  Graph graph;
  graph.output(graph.softmax(graph.input("x", DType::bf16, {2048, 32768}), -1));
  expect_only_the_generic_proxy(graph, "rows_held");
}

}  // namespace
}  // namespace rabbet::cuda::testing
