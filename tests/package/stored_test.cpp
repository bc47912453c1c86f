// The packages in stored/ were written by earlier code, and every later release must run them.
// They are never written again: a new format adds files, with the disabled test below.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstddef>

#include "cpu/calls.h"
#include "driver/registry.h"
#include "error_of.h"
#include "model.h"
#include "package/instantiate.h"
#include "package/package_file.h"

namespace rabbet {
namespace {

using test::Model;

// What format 1 fixes of the CPU's calling convention, as far as a compiler can check it.
static_assert(sizeof(cpu::Block) == 40 && offsetof(cpu::Tile, carried) == 104 &&
              offsetof(cpu::Multiplication, lookahead) == 96 &&
              offsetof(cpu::SoftmaxStep, results) == 48 && sizeof(cpu::ProductRoutines) == 56 &&
              cpu::tile_rows == 6);

struct Stored {
  std::string name, target;
  DType dtype;
  double tolerance;

  std::filesystem::path path(int format) const {
    return fmt::format("{}/tests/package/stored/{}_{}.rbt", RABBET_SOURCE_DIR, name, format);
  }
};

// Its lengths, 9 and 150, take products of few rows and of many, and attention with and without a
// block mask. The last two outputs are one bundle.
Model stored_model(DType dtype) {
  Model model{.input_count = 1, .sizes = {{1, 2}}};
  Graph& g = model.graph;
  test::add_decoder(model, dtype, 1, g.size_variable("length", 2) * 141 - 132);
  model.output(g.map(MapOp::exp, {g.input("first", DType::f32, {5})}));
  model.output(g.map(MapOp::exp, {g.input("second", DType::f32, {7})}));
  return model;
}

// Without its device a launch cannot be loaded, but it must get past reading its parameters.
void check_parameters(const package::PackageFile& file) {
  const package::Index& index = file.index();
  const auto target = driver::make_target(index.target, {});
  const auto binaries = target->open({{{index.kernel_entries.at(0), file.kernel(0)}}});
  for (int schedule = 0; schedule < std::ssize(index.schedule_conditions); ++schedule) {
    for (const package::RegionRun& run : file.schedule(schedule).steps) {
      for (const package::Variant& variant : file.region(run.region)) {
        for (const package::Launch& launch : variant.launches) {
          const auto& [kind, parameters] = launch.description;
          const auto any_value = [](std::int64_t) { return Description{std::int64_t{1}}; };
          const runtime::LaunchDescription settled{
              kind, package::replace_records(parameters, package::formula_field, any_value)};
          EXPECT_THAT(test::error_of([&] { target->load(settled, binaries); }),
                      testing::Not(testing::ContainsRegex("^expected|has no launch of the kind")));
        }
      }
    }
  }
}

class StoredPackage : public testing::TestWithParam<Stored> {};

TEST_P(StoredPackage, StillRuns) {
  const Stored& stored = GetParam();
  if (package::this_processor() != "x86_64" && stored.name == "x86_64") {
    GTEST_SKIP() << "its kernels are for another processor";
  }
  const Model model = stored_model(stored.dtype);
  const Tensors weights = read_safetensors(stored.path(1));  // later formats repack some
  for (int format = 1; format <= package::package_format; ++format) {
    const std::filesystem::path path = stored.path(format);
    EXPECT_EQ(package::PackageFile(path).index().target, stored.target);
    if (driver::make_target(stored.target, {})->device() == nullptr) {
      check_parameters(package::PackageFile(path));
      continue;
    }
    const Package package = load(path);
    for (const std::int64_t size : {1, 2}) {
      model.check(package, weights, {size}, stored.tolerance);
    }
  }
}

TEST_P(StoredPackage, DISABLED_IsWrittenForANewFormat) {
  const std::filesystem::path path = GetParam().path(package::package_format);
  ASSERT_FALSE(std::filesystem::exists(path));
  stored_model(GetParam().dtype)
      .write(path, {.tune = Tune::off, .target = GetParam().target}, {.threads = 2});
}

INSTANTIATE_TEST_SUITE_P(For, StoredPackage,
                         testing::Values(Stored{"x86_64", "cpu:generic", DType::f32, 0x1p-14},
                                         Stored{"hopper", "cuda:sm_90a", DType::f16, 0x1p-8}),
                         [](const auto& stored) { return stored.param.name; });

}  // namespace
}  // namespace rabbet
