// Independent loops as the parts of one kernel, and loops that write over what they read.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "fusion/simulate.h"
#include "ir/text.h"

namespace rabbet::fusion {
namespace {

using Counts = std::vector<std::size_t>;

// In `form`, {i} is the number of a repetition and {n} its size.
std::string repeated(std::string_view form, const std::vector<int>& sizes) {
  std::string text;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    text += fmt::format(fmt::runtime(form), fmt::arg("i", i), fmt::arg("n", sizes[i]));
  }
  return text;
}

Counts parts_of_kernels(const std::string& text, const std::vector<ir::Form>& forms = all_forms) {
  Counts counts;
  for (const ir::Kernel& kernel : plan(ir::from_text(text), forms).kernels({.forms = forms})) {
    counts.push_back(kernel.parts.size());
  }
  return counts;
}

void expect_parts(const std::string& text, const Counts& counts) {
  EXPECT_EQ(parts_of_kernels(text), counts);
  EXPECT_EQ(disagreement(ir::from_text(text)), "");
}

// The new momentum reads the old parameter, and the new parameter reads the new momentum.
constexpr std::string_view momentum_step = R"(
  p{i} = input f32[{n}]
  m{i} = input f32[{n}]
  a{i} = add m{i}, p{i}
  b{i} = sub p{i}, a{i}
  update m{i} = a{i}
  update p{i} = b{i}
)";

TEST(Bundling, UpdatesOfManyTensorsAreOneKernel) {
  expect_parts(repeated(momentum_step, {8, 3, 1, 20}), {4});
}

TEST(Bundling, WithoutTheFormEachLoopRunsApart) {
  const std::string text = repeated(momentum_step, std::vector(8, 4));
  EXPECT_EQ(parts_of_kernels(text, {}), Counts(8, 1));
  EXPECT_EQ(plan(text).schedule.refusals.at(0).reason,
            "no available kernel runs several loops in one launch");
}

TEST(Bundling, ALoopFollowsThoseThatItReads) {
  constexpr std::string_view normalise = R"(
    x{i} = input f32[1, {n}]
    y{i} = input f32[5, 1]
    s{i} = sum x{i} axes=[1]
    e{i} = expand s{i} [5, 1]
    z{i} = mul y{i}, e{i}
    output z{i}
  )";
  expect_parts(repeated(normalise, {9, 2, 14, 7}), {4, 4});
  expect_parts(repeated(normalise, {9, 2}), {1, 1, 2});
}

TEST(Bundling, LargeLoopsAreBundledOnlyIfTheyShareAProgram) {
  const std::string inputs = "x = input f32[1000000]\ny = input f32[2000000]\na = exp x\n";
  EXPECT_EQ(parts_of_kernels(inputs + "b = exp y\noutput a, b"), Counts({2}));
  EXPECT_EQ(parts_of_kernels(inputs + "b = sin y\noutput a, b"), Counts({1, 1}));
}

TEST(Bundling, PiecesOfAConcatenationAreOneKernel) {
  for (const int count : {5, 70}) {
    std::vector<int> sizes;
    for (int i = 0; i < count; ++i) {
      sizes.push_back(1 + i % 3);
    }
    expect_parts(repeated("x{i} = input f32[2, {n}]\n", sizes) +
                     "y = input f32[2, 4]\ne = exp y\nc = concat " + repeated("x{i}, ", sizes) +
                     "e axis=1\noutput c",
                 {sizes.size() + 1});
  }
}

TEST(Overwrites, AnOutputThatWouldSpoilALaterReadGoesThroughATemporary) {
  Region region{plan(R"(
    x = input f32[4, 4]
    t = permute x [1, 0]
    y = add x, t
    output y)")
                    .regions()
                    .at(0)
                    ->region};
  EXPECT_EQ(split_region(region, {})->kernels.size(), 1);
  region.overwrites = {{.output = 0, .input = 0}};
  const Split split = *split_region(region, {});
  ASSERT_EQ(split.kernels.size(), 2);
  EXPECT_EQ(split.temporary_bytes, std::vector<Size>{64});
  EXPECT_EQ(split.kernels[0].buffers, std::vector({0, 2}));
  EXPECT_EQ(split.kernels[1].buffers, std::vector({2, 1}));
}

}  // namespace
}  // namespace rabbet::fusion
