// A package must agree with the interpreter at each size of its range.
#include <gtest/gtest.h>

#include "driver/cpu_run.h"
#include "driver/registry.h"
#include "model.h"
#include "rabbet/error.h"

namespace rabbet {
namespace {

using test::Model;

class EverySize : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      driver::make_target(GetParam(), {});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  // Kernels are planned for more threads than they then have, too.
  void check(const Model& model, double tolerance) const {
    const std::filesystem::path path = folder_.path() / "model.rbt";
    model.write(path, {.tune = GetParam() == "cpu" ? Tune::off : Tune::fast, .target = GetParam()},
                {.threads = 4});
    const Package package = load(path);
    const Tensors weights = model.weights();
    for (std::int64_t a = model.sizes[0].least; a <= model.sizes[0].most; ++a) {
      for (std::int64_t b = model.sizes[1].least; b <= model.sizes[1].most; ++b) {
        model.check(package, weights, {a, b}, tolerance, {.threads = b % 5 == 0 ? 2 : 1});
        ASSERT_FALSE(HasFailure());
      }
    }
  }

  // Hopper's own products take only 16-bit operands.
  static std::vector<DType> dtypes() {
    return GetParam() == "cpu" ? std::vector{DType::f32} : std::vector{DType::f32, DType::f16};
  }
  static double tolerance_for(DType dtype) { return dtype == DType::f32 ? 0x1p-14 : 0x1p-8; }

 private:
  test::FreshCache cache_;
  TemporaryFolder folder_;
};

TEST_P(EverySize, ADecoderOverBatchAndLength) {
  for (const DType dtype : dtypes()) {
    Model model{.input_count = 1, .sizes = {{1, 2}, {1, 20}}};
    const Size batch = model.graph.size_variable("batch", 2);
    test::add_decoder(model, dtype, batch, model.graph.size_variable("length", 7));
    check(model, tolerance_for(dtype));
  }
}

TEST_P(EverySize, ADecoderOverSeveralBlocksOfItsMask) {
  for (const DType dtype : dtypes()) {
    Model model{.input_count = 1, .sizes = {{2, 2}, {1, 3}}};
    const Size batch = model.graph.size_variable("batch", 2);
    test::add_decoder(model, dtype, batch, model.graph.size_variable("length", 2) * 65 + 63);
    check(model, tolerance_for(dtype));
  }
}

TEST_P(EverySize, ProductsWhoseRowsColumnsAndKVary) {
  for (const DType dtype : dtypes()) {
    Model model{.input_count = 2, .sizes = {{1, 4}, {1, 5}}};
    Graph& g = model.graph;
    const Size rows = g.size_variable("rows", 2) * 23 - 20;
    const Size k = g.size_variable("k", 3) * 12;
    const Value x = g.input("x", dtype, {rows, k});
    const Value y = g.input("y", dtype, {rows, k});
    model.output(g.softmax(g.matmul(x, g.transpose(y), DType::f32)));
    model.output(g.matmul(g.transpose(x), y));
    check(model, tolerance_for(dtype));
  }
}

TEST_P(EverySize, ViewsWhoseOffsetsVaryOrThatAreEmpty) {
  Model model{.input_count = 1, .sizes = {{1, 3}, {1, 12}}};
  Graph& g = model.graph;
  const Size n = g.size_variable("n", 3);
  const Size m = g.size_variable("m", 5);
  const Value x = g.input("x", DType::f32, {n, m});
  const Value rest = g.slice(x, 1, 1, m - 1);
  model.output(g.concat({g.slice(x, 1, m - 1, 1), rest}, 1));
  model.output(g.transpose(rest));
  check(model, 0);
}

INSTANTIATE_TEST_SUITE_P(On, EverySize, testing::Values("cpu", "cuda"),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace rabbet
