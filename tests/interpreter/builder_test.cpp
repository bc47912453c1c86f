// What the builder's operations compute, as the interpreter sees it.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "interpreter/interpreter.h"
#include "rabbet/error.h"
#include "rabbet/graph.h"

namespace rabbet {
namespace {

using Floats = std::vector<double>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

class Builder : public testing::Test {
 protected:
  Value given(Shape shape, const Floats& values, DType dtype = DType::f64) {
    auto& tensor = inputs_.emplace_back(interpreter::Tensor{dtype, interpreter::values_of(shape)});
    if (is_float(dtype)) {
      tensor.floats = values;
    } else {
      tensor.integers.assign(values.begin(), values.end());
    }
    return g.input("x", dtype, std::move(shape));
  }

  void expect_values(const Value& value, const Shape& shape, const Floats& expected) {
    ASSERT_EQ(ir::to_string(value.shape()), ir::to_string(shape));
    g.output(value);
    const interpreter::Tensor actual = interpreter::interpret(g.ir(), inputs_).outputs.back();
    ASSERT_EQ(actual.count(), std::ssize(expected));
    for (std::int64_t i = 0; i < actual.count(); ++i) {
      const double a = actual.as_double(i);
      const double b = expected[i];
      const bool close = (a == b || std::abs(a - b) < 1e-9) && std::signbit(a) == std::signbit(b);
      EXPECT_TRUE(std::isnan(b) ? std::isnan(a) : close) << i << ": " << a << " is not " << b;
    }
  }

  Graph g;

 private:
  std::vector<interpreter::Tensor> inputs_;
};

TEST_F(Builder, Broadcasts) {
  expect_values(g.add(given({2, 1}, {10, 20}), given({3}, {1, 2, 3})), {2, 3},
                {11, 12, 13, 21, 22, 23});
  EXPECT_THROW(g.add(given({2}, {1, 2}), given({3}, {1, 2, 3})), Error);
}

TEST_F(Builder, AVaryingExtentOfOneStillBroadcasts) {
  const Size n = g.size_variable("n", 1);
  g.output(g.add(g.input("a", DType::f32, {1}), g.input("b", DType::f32, {n})));
  std::string text = g.to_text();
  text.replace(text.find("n = 1"), 5, "n = 7");
  EXPECT_EQ(Graph::from_text(text).outputs()[0].shape(), Shape{7});
}

TEST_F(Builder, AnInferredExtentVariesOnlyIfItMust) {
  const Size n = g.size_variable("n", 5);
  const Value x = g.input("x", DType::f32, {n, 12});
  EXPECT_FALSE(g.reshape(x, {n, -1, 4}).shape()[1].varies());
  EXPECT_EQ(g.reshape(x, {-1, 4}).shape()[0].specialized(std::vector<std::int64_t>{7}), 21);
  EXPECT_THROW(g.reshape(x, {-1, 7}), Error);
  EXPECT_THROW(g.reshape(x, {-1, -1}), Error);
}

TEST_F(Builder, RefusesValuesOfOtherGraphs) {
  Graph other;
  EXPECT_THROW(g.relu(other.input("x", DType::f32, {})), Error);
  EXPECT_THROW(g.output(Value()), Error);
}

TEST_F(Builder, MultipliesAnyRanks) {
  const Value vector = given({2}, {1, 2});
  const Value matrix = given({2, 2}, {1, 2, 3, 4});
  const Value stack = given({2, 2, 2}, {1, 0, 0, 1, 0, 1, 2, 0});
  expect_values(g.matmul(vector, vector), {}, {5});
  expect_values(g.matmul(vector, matrix), {2}, {7, 10});
  expect_values(g.matmul(stack, vector), {2, 2}, {1, 2, 2, 2});
  expect_values(g.matmul(vector, stack), {2, 2}, {1, 2, 4, 1});
  expect_values(g.matmul(matrix, stack), {2, 2, 2}, {1, 2, 3, 4, 4, 1, 8, 3});
  expect_values(g.matmul(g.reshape(matrix, {2, 1, 1, 2}), stack), {2, 2, 1, 2},
                {1, 2, 4, 1, 3, 4, 8, 3});
  expect_values(g.linear(matrix, matrix, vector), {2, 2}, {6, 13, 12, 27});
}

TEST_F(Builder, PadsAndWritesSlices) {
  const Value x = given({4}, {1, 2, 3, 4});
  const Value y = given({2}, {8, 9});
  expect_values(g.pad(x, 0, 2, -1, 7), {5}, {7, 7, 1, 2, 3});
  expect_values(g.pad(x, -1, -3, 1), {2}, {4, 0});
  expect_values(g.slice_scatter(x, y, 0, 1), {4}, {1, 8, 9, 4});
  expect_values(g.slice_scatter(x, y, 0, 1, 2), {4}, {1, 8, 3, 9});
  EXPECT_THROW(g.slice_scatter(x, y, 0, 3), Error);
}

TEST_F(Builder, Indexes) {
  const Value x = given({2, 3}, {1, 2, 3, 4, 5, 6});
  const Value index = given({2, 1}, {1, 0}, DType::i64);
  expect_values(g.take(x, 0, index), {2, 1, 3}, {4, 5, 6, 1, 2, 3});
  expect_values(g.take(x, 1, index), {2, 2, 1}, {2, 1, 5, 4});
  expect_values(g.take_along(x, 1, index), {2, 1}, {2, 4});
}

TEST_F(Builder, DividesAsPythonDoes) {
  const Value i = given({5}, {7, -7, 7, -7, -6}, DType::i32);
  const Value j = given({5}, {2, 2, -2, -2, 2}, DType::i32);
  expect_values(g.floor_divide(i, j), {5}, {3, -4, -4, 3, -3});
  expect_values(g.remainder(i, j), {5}, {1, 1, -1, -1, 0});
  const Value a = given({7}, {1, -7.5, -1, 1, 0, inf, 0});
  const Value b = given({7}, {0.1, 2, inf, 0, -3, 2, 0});
  expect_values(g.floor_divide(a, b), {7}, {9, -4, -1, inf, -0.0, nan, nan});
  expect_values(g.remainder(a, b), {7}, {0.1, 0.5, inf, nan, 0, nan, nan});
}

TEST_F(Builder, Activations) {
  const Value x = given({2}, {-1, 2});
  expect_values(g.relu(x), {2}, {0, 2});
  expect_values(g.silu(x), {2}, {-0.2689414214, 1.7615941560});
  expect_values(g.gelu(x), {2}, {-0.1586552539, 1.9544997361});
  expect_values(g.gelu(x, Gelu::tanh), {2}, {-0.1588080094, 1.9545976941});
  EXPECT_EQ(g.gelu(g.cast(x, DType::bf16)).dtype(), DType::bf16);
}

TEST_F(Builder, ExponentialSumsAreStable) {
  const Value x = given({3, 2}, {1000, 1000, -inf, -inf, inf, 0});
  const double log_2 = std::log(2.0);
  expect_values(g.logsumexp(x, {1}), {3}, {1000 + log_2, -inf, inf});
  expect_values(g.softmax(x), {3, 2}, {0.5, 0.5, nan, nan, nan, nan});
  expect_values(g.log_softmax(g.slice(x, 0, 0, 1)), {1, 2}, {-log_2, -log_2});
  expect_values(g.logsumexp(given({1, 0}, {}), {1}), {1}, {-inf});
  expect_values(g.softmax(given({}, {3})), {}, {1});
}

TEST_F(Builder, MomentsAndNorms) {
  const Value x = given({1, Size::varying(2)}, {1e9 + 1, 1e9 + 5});
  const Value w = given({2}, {3, 4});
  expect_values(g.mean(x, {-1}), {1}, {1e9 + 3});
  expect_values(g.variance(x, {1}), {1}, {8});
  expect_values(g.variance(w, {0}, 3, true), {1}, {inf});
  const auto normalized = g.layer_norm(x, 1, w, w, 0);
  expect_values(normalized.result, {1, 2}, {0, 8});
  expect_values(normalized.mean, {1, 1}, {1e9 + 3});
  expect_values(normalized.rstd, {1, 1}, {0.5});
  expect_values(g.rms_norm(w, 1, w, 12.5).result, {2}, {1.8, 3.2});
}

}  // namespace
}  // namespace rabbet
