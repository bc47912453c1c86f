// The Hopper GEMM, and the few-rows kernel that shares its epilogue. Planning and compiling need no
// GPU, and results need an H100.
#include <gtest/gtest.h>

#include <algorithm>

#include "targets/cuda/compiler.h"
#include "targets/cuda/computed_programs.h"
#include "targets/cuda/few_rows/candidates.h"
#include "targets/cuda/hopper/candidates.h"
#include "targets/cuda/hopper_trial.h"
#include "targets/cuda/planned.h"

namespace rabbet::cuda::testing {
namespace {

using target::Candidate;

const Gpu h100 = typical_gpu("sm_90a");

std::vector<Candidate> candidates_of(const std::string& name, const Extents& extents) {
  HopperProgram program = *std::ranges::find(hopper_programs(), name, &HopperProgram::name);
  program.extents = extents;
  return hopper_candidates(FusedProduct(program).kernel, h100);
}

std::string best_name(const std::string& name, const Extents& extents) {
  return ranked(candidates_of(name, extents)).at(0).name;
}

TEST(HopperRanking, ALongKIsCooperativeAndALongEpiloguePingPong) {
  EXPECT_EQ(best_name("plain", {4096, 4096, 4096}).substr(0, 11), "cooperative");
  EXPECT_EQ(best_name("bias_gelu", {8192, 3072, 768}).substr(0, 8), "pingpong");
}

TEST(HopperRanking, TilesFillTheLastWave) {
  EXPECT_NE(best_name("plain", {4096, 768, 3072}).find("192"), std::string::npos);
  EXPECT_EQ(best_name("plain", {512, 2048, 2048}), "pingpong_64x128");
}

TEST(HopperRanking, AnEstimateIsInMicroseconds) {
  EXPECT_NEAR(ranked(candidates_of("plain", {4096, 4096, 4096})).at(0).estimated_microseconds, 185,
              15);
}

TEST(HopperRefusals, NameTheGroupThatDoesNotFit) {
  EXPECT_EQ(rejection(candidates_of("columns_96", {512, 960, 64}), "cooperative_128x256"),
            "max and sum and argmin over 96 columns: a tile of 256 is not a multiple of 96 wide");
  EXPECT_EQ(rejection(candidates_of("rows_128", {512, 512, 64}), "pingpong_128x128"),
            "max and argmax over 128 rows: the tile is worked 64 rows at a time");
}

TEST(HopperRefusals, ARowMustFitTheLargestCluster) {
  EXPECT_EQ(rejection(candidates_of("softmax", {512, 2048, 64}), "cooperative_128x256_cluster1x8"),
            "");
  const std::vector<Candidate> wider = candidates_of("softmax", {512, 4096, 64});
  EXPECT_TRUE(ranked(wider).empty());
  EXPECT_EQ(rejection(wider, "cooperative_128x256"),
            "max and sum over 4096 columns: that takes a cluster 16 tiles wide, not 1");
}

TEST(HopperRefusals, OperandsMustSuitTma) {
  EXPECT_EQ(rejection(candidates_of("plain", {512, 512, 65}), "hopper"),
            "the left operand has strides (0, 65, 1) and offset 0: a tile's loads need one "
            "stride of 1, and the others and the address in multiples of 16 bytes");
}

TEST(HopperRefusals, Tf32MustBeAllowedAndKMajor) {
  EXPECT_EQ(rejection(candidates_of("tf32_plain", {512, 512, 64}), "hopper"),
            "the operands are f32, not of 8 or 16 bits");
  const FusedProduct transposed(transposed_tf32_programs().front());
  EXPECT_EQ(rejection(hopper_candidates(transposed.kernel, h100, true), "hopper"),
            "wgmma takes operands of 32 bits only if they are contiguous along K");
}

TEST(HopperSource, IsTheSameForAnotherLength) {
  const auto sources = [](std::int64_t rows) {
    std::vector<std::string> texts;
    for (const Candidate& one : candidates_of("norm_rotary", {Size::varying(rows), 1024, 512})) {
      texts.push_back(one.rejected.empty() ? one.generate().sources.at(0).text : "");
    }
    return texts;
  };
  EXPECT_TRUE(sources(4096) == sources(333));
}

TEST(HopperSource, AnF32OutputOfOddWidthSpillsInNoLargeTile) {
  if (!has_nvrtc()) {
    GTEST_SKIP() << "NVRTC is not installed";
  }
  const HopperProgram program =
      *std::ranges::find(hopper_programs(), "tf32_plain", &HopperProgram::name);
  const std::vector<Candidate> all = hopper_candidates(FusedProduct(program).kernel, h100, true);
  const Compiler compiler("sm_90a", {});
  for (const char* name : {"pingpong_128x128", "pingpong_128x160_cluster1x2",
                           "pingpong_128x192_cluster2x1", "cooperative_256x192_cluster1x2"}) {
    const Candidate& candidate = *std::ranges::find(all, name, &Candidate::name);
    EXPECT_EQ(compile(compiler, candidate.generate())->spilled_bytes(), 0) << name;
  }
}

class HopperPrograms : public ::testing::TestWithParam<HopperProgram> {
 protected:
  void SetUp() override {
    if (!has_nvrtc()) {
      GTEST_SKIP() << "NVRTC is not installed";
    }
  }

  static void expect_right_results(const FusedProduct& product,
                                   const std::vector<Candidate>& candidates) {
    const std::optional<Gpu> gpu = gpu_here();
    if (!gpu || !gpu->is_hopper()) {
      GTEST_SKIP() << "there is no Hopper GPU";
    }
    EXPECT_EQ(check_candidates(product, candidates), "");
  }

  const Compiler compiler_{"sm_90a", {}};
};

INSTANTIATE_TEST_SUITE_P(Each, HopperPrograms, ::testing::ValuesIn(hopper_programs()),
                         [](const auto& program) { return program.param.name; });

INSTANTIATE_TEST_SUITE_P(Computed, HopperPrograms, ::testing::ValuesIn(computed_programs()),
                         [](const auto& program) { return program.param.name; });

TEST_P(HopperPrograms, KeepsItsValuesInRegistersAtALargeSize) {
  HopperProgram program = GetParam();
  program.extents.rows = program.extents.rows * 33;
  program.extents.k = 768;
  const Candidate best = ranked(hopper_candidates(FusedProduct(program).kernel, h100, true)).at(0);
  const auto cubin = compile(compiler_, best.generate());
  SCOPED_TRACE(best.name + "\n" + cubin->log());
  EXPECT_EQ(cubin->spilled_bytes(), 0);
  // That is how the assembler reports a serialised wgmma or an ignored setmaxnreg.
  EXPECT_EQ(cubin->log().find("Potential Performance Loss"), std::string::npos);
}

TEST_P(HopperPrograms, AgreesWithTheInterpreter) {
  // With so few SMs, each CTA goes round its rings many times.
  Gpu small = h100;
  small.multiprocessors = 8;
  const FusedProduct product(GetParam());
  expect_right_results(product, ranked(hopper_candidates(product.kernel, small, true)));
}

// The programs that the few-rows kernel can run, with few rows and a K that is worth splitting.
std::vector<HopperProgram> few_rows_programs() {
  const std::vector<std::pair<std::string, int>> rows_by_name{
      {"plain_odd", 1},        {"right_by_columns", 64},
      {"batched", 9},          {"relu_and_mask", 16},
      {"residual_odd", 33},    {"every_operand", 22},
      {"scattered", 7},        {"gathered", 19},
      {"siblings", 3},         {"permuted_heads", 22},
      {"gated", 48},           {"rotary", 16},
      {"norm_rotary", 5},      {"swapped_pairs", 12},
      {"quantized", 40},       {"columns_2", 6},
      {"columns_32", 17},      {"columns_96", 21},
      {"short_softmax", 35},   {"cross_entropy", 10},
      {"short_block", 8},      {"int8_gelu", 19},
      {"fp8_promoted", 16},    {"fp8_blocks", 33},
      {"fp8_column_blocks", 3}};
  std::vector<HopperProgram> programs;
  for (const auto& [name, rows] : rows_by_name) {
    programs.push_back(*std::ranges::find(hopper_programs(), name, &HopperProgram::name));
    programs.back().extents.rows = rows;
    programs.back().extents.k = 1096;
  }
  return programs;
}

std::vector<HopperProgram> few_rows_computed_programs() {
  std::vector<HopperProgram> programs = computed_programs();
  std::erase_if(programs, [](const HopperProgram& one) { return one.name.starts_with("left"); });
  for (HopperProgram& program : programs) {
    program.extents.rows = program.extents.rows % 57;
    program.extents.k = program.extents.k + 2048;
  }
  return programs;
}

class FewRowsPrograms : public HopperPrograms {};

INSTANTIATE_TEST_SUITE_P(Each, FewRowsPrograms, ::testing::ValuesIn(few_rows_programs()),
                         [](const auto& program) { return program.param.name; });

INSTANTIATE_TEST_SUITE_P(Computed, FewRowsPrograms,
                         ::testing::ValuesIn(few_rows_computed_programs()),
                         [](const auto& program) { return program.param.name; });

TEST_P(FewRowsPrograms, KeepsItsValuesInRegisters) {
  const Candidate best = ranked(few_rows_candidates(FusedProduct(GetParam()).kernel, h100)).at(0);
  const auto cubin = compile(compiler_, best.generate());
  EXPECT_EQ(cubin->spilled_bytes(), 0) << best.name << "\n" << cubin->log();
}

TEST_P(FewRowsPrograms, AgreesWithTheInterpreter) {
  const FusedProduct product(GetParam());
  expect_right_results(product, ranked(few_rows_candidates(product.kernel, h100)));
}

}  // namespace
}  // namespace rabbet::cuda::testing
