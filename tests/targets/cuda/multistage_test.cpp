// The tiled GEMM and the attention of GPUs other than Hopper. Planning and compiling need no GPU,
// and any GPU gives results.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "support/contains.h"
#include "targets/cuda/computed_programs.h"
#include "targets/cuda/hopper/candidates.h"
#include "targets/cuda/hopper/plan.h"
#include "targets/cuda/hopper_trial.h"
#include "targets/cuda/planned.h"

namespace rabbet::cuda::testing {
namespace {

using hopper::multistage_catalogue;
using target::Candidate;

constexpr std::array architectures{"sm_80", "sm_86", "sm_89", "sm_100", "sm_120"};

// The others need a cluster to hold a row, or multiply fp8.
std::vector<HopperProgram> multistage_programs() {
  const std::vector<std::string> wide_rows{"far_from_zero", "softmax", "layer_norm", "gated_norm"};
  std::vector<HopperProgram> programs = hopper_programs();
  std::erase_if(programs, [&](const HopperProgram& one) {
    return contains(wide_rows, one.name) || one.name.starts_with("fp8");
  });
  std::ranges::copy(transposed_tf32_programs(), std::back_inserter(programs));
  for (HopperProgram program : computed_programs()) {
    program.name = "computed_" + program.name;
    programs.push_back(std::move(program));
  }
  return programs;
}

std::vector<Candidate> candidates_of(const std::string& name, const Extents& extents,
                                     const Gpu& gpu) {
  HopperProgram program = *std::ranges::find(hopper_programs(), name, &HopperProgram::name);
  program.extents = extents;
  return hopper_candidates(FusedProduct(program).kernel, gpu);
}

std::vector<Candidate> candidates_of(const std::string& name, const Extents& extents,
                                     const std::string& architecture) {
  return candidates_of(name, extents, typical_gpu(architecture));
}

TEST(Multistage, ALargeProductGetsALargeTileAndASmallOneFillsTheGpu) {
  EXPECT_EQ(ranked(candidates_of("plain", {8192, 8192, 4096}, "sm_86")).at(0).name,
            "multistage_256x128_8warps");
  EXPECT_EQ(ranked(candidates_of("plain", {512, 1024, 4096}, "sm_86")).at(0).name,
            "multistage_64x64_4warps");
}

TEST(Multistage, WarpsPoolWhereSharedMemoryIsTheLimitAndKIsLong) {
  const Gpu fast = imitating(typical_gpu("sm_90a"), "sm_86");
  const auto pools = [&](int k) {
    const Candidate best = ranked(candidates_of("plain", {8192, 8192, k}, fast)).at(0);
    return best.name.ends_with("_pooled");
  };
  EXPECT_TRUE(pools(4096));
  EXPECT_FALSE(pools(128));
}

TEST(Multistage, TwoCtasMustFitAnSmsSharedMemory) {
  const auto reason = [](const std::string& architecture) {
    return rejection(candidates_of("plain", {512, 512, 512}, architecture),
                     "multistage_128x128_4warps");
  };
  EXPECT_EQ(reason("sm_80"), "");
  EXPECT_EQ(reason("sm_86"), "two stages take 65536 bytes of shared memory, and a CTA has 50176");
}

TEST(Multistage, ARowThatFeedsBackMustFitOneTile) {
  EXPECT_FALSE(ranked(candidates_of("softmax", {512, 256, 64}, "sm_120")).empty());
  EXPECT_EQ(rejection(candidates_of("softmax", {512, 512, 64}, "sm_120"),
                      "multistage_128x256_8warps_pooled"),
            "max and sum over 512 columns: no tile of 256 is a multiple of 512 wide");
}

TEST(Multistage, TheSourceIsTheSameForAnotherLength) {
  const auto source = [](std::int64_t rows, std::int64_t k) {
    const std::vector<Candidate> all =
        candidates_of("residual", {Size::varying(rows), 1024, Size::varying(k)}, "sm_80");
    return all.at(0).generate().sources.at(0).text;
  };
  EXPECT_EQ(source(4096, 512), source(333, 72));
}

Graph biased_attention(std::int64_t size) {
  Graph graph;
  const auto heads = [&](const char* name) {
    return graph.input(name, DType::bf16, {64, 900, size});
  };
  const Value queries = heads("queries");
  const Value scores = graph.widen(graph.matmul(queries, graph.transpose(heads("keys"))));
  const Value bias = graph.widen(graph.input("bias", DType::bf16, {900, 900}));
  const Value weights = graph.cast(graph.softmax(graph.add(scores, bias)), DType::bf16);
  graph.output(graph.matmul(weights, heads("values")));
  return graph;
}

TEST(Multistage, AttentionKeepsItsValuesInRegisters) {
  if (!has_nvrtc()) {
    GTEST_SKIP() << "NVRTC is not installed";
  }
  constexpr std::array<std::int64_t, architectures.size()> sizes{128, 256, 64, 40, 192};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Planned planned(biased_attention(sizes.at(i)), architectures.at(i),
                          {ir::Form::online_softmax});
    const auto cubins = planned.compile("fused:attention");
    ASSERT_EQ(cubins.size(), 1);
    EXPECT_EQ(cubins[0]->spilled_bytes(), 0) << architectures.at(i) << "\n" << cubins[0]->log();
  }
}

class MultistagePrograms : public ::testing::TestWithParam<HopperProgram> {};

INSTANTIATE_TEST_SUITE_P(Each, MultistagePrograms, ::testing::ValuesIn(multistage_programs()),
                         [](const auto& program) { return program.param.name; });

TEST_P(MultistagePrograms, FitsTheSharedMemoryOfEveryGpu) {
  const FusedProduct product(GetParam());
  const auto demands = hopper::find_demands(*product.kernel, {false, true});
  ASSERT_TRUE(demands) << demands.refusal().reason;
  for (const char* architecture : architectures) {
    const Gpu gpu = typical_gpu(architecture);
    int legal = 0;
    for (const hopper::Tiling& tiling : multistage_catalogue()) {
      if (const auto plan = hopper::best_plan(*product.kernel, *demands, tiling, gpu)) {
        ++legal;
        EXPECT_LE(plan->shared_bytes, gpu.shared_bytes_per_block);
        EXPECT_LE(tiling.resident * (plan->shared_bytes + 1024),
                  gpu.shared_bytes_per_multiprocessor);
      }
    }
    EXPECT_GT(legal, 0) << architecture;
  }
}

// Neighbours in the list are much alike, so this leaves out every third.
std::vector<HopperProgram> compiled_programs() {
  std::vector<HopperProgram> programs;
  int number = 0;
  for (HopperProgram& program : multistage_programs()) {
    if (++number % 3 != 0) {
      programs.push_back(std::move(program));
    }
  }
  return programs;
}

class MultistageCode : public MultistagePrograms {};

INSTANTIATE_TEST_SUITE_P(Most, MultistageCode, ::testing::ValuesIn(compiled_programs()),
                         [](const auto& program) { return program.param.name; });

// The programs take the architectures in turn.
TEST_P(MultistageCode, KeepsItsValuesInRegistersAtALargeSize) {
  if (!has_nvrtc()) {
    GTEST_SKIP() << "NVRTC is not installed";
  }
  HopperProgram program = GetParam();
  program.extents.rows = program.extents.rows * 33;
  program.extents.k = 768;
  const std::vector<HopperProgram> all = multistage_programs();
  const auto number = std::ranges::find(all, program.name, &HopperProgram::name) - all.begin();
  const target::KernelPtr kernel = FusedProduct(program).kernel;
  const std::string architecture = architectures.at(number % architectures.size());
  const Candidate best = ranked(hopper_candidates(kernel, typical_gpu(architecture), true)).at(0);
  const auto cubin = compile(Compiler(architecture, {}), best.generate());
  EXPECT_EQ(cubin->spilled_bytes(), 0) << architecture << " " << best.name << "\n" << cubin->log();
}

TEST_P(MultistagePrograms, AgreesWithTheInterpreter) {
  const std::optional<Gpu> gpu = gpu_here();
  if (!gpu) {
    GTEST_SKIP() << "there is no GPU";
  }
  // Hopper runs a 99 KB GPU's plans with its own instructions, unless RABBET_CUDA_AS says
  // otherwise.
  const Gpu planned = gpu->is_hopper() ? imitating(*gpu, "sm_120") : *gpu;
  const FusedProduct product(GetParam());
  EXPECT_EQ(check_candidates(product, ranked(hopper_candidates(product.kernel, planned, true))),
            "");
}

}  // namespace
}  // namespace rabbet::cuda::testing
