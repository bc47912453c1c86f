#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "targets/on_target.h"

namespace rabbet::test {
namespace {

RABBET_TARGET_SUITE(Loops);

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// Both signs of the special values and of `count` magnitudes, spread evenly over the exponents.
Tensor sweep(DType dtype, double least, double most, int count) {
  std::vector<double> values;
  for (int i = 0; i < count; ++i) {
    values.push_back(static_cast<float>(least * std::pow(most / least, i / (count - 1.0))));
  }
  values.insert(values.end(), {0, 0.5, 1, 1.5, 2.5, infinity, not_a_number});
  for (const double value : std::vector(values)) {
    values.push_back(-value);
  }
  return {dtype, {std::ssize(values)}, values};
}

Value input_like(Graph& graph, const std::string& name, const Tensor& tensor) {
  return graph.input(name, tensor.dtype, Shape(tensor.shape.begin(), tensor.shape.end()));
}

TEST_P(Loops, BroadcastsOverRaggedRows) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {3, 37, 53});
  const Value row = graph.input("row", DType::f32, {53});
  const Value column = graph.input("column", DType::f32, {37, 1});
  graph.output(graph.silu(graph.add(graph.mul(x, row), column)));
  EXPECT_EQ(check(graph), 1);
}

TEST_P(Loops, LargeEnoughForManyThreads) {
  Graph graph;
  const Value x = graph.input("x", DType::bf16, {300007});
  graph.output(graph.gelu(x));
  EXPECT_EQ(check(graph), 1);
}

TEST_P(Loops, ScalarsAndSizesThatVary) {
  Graph graph;
  const Size n = graph.size_variable("n", 21);
  const Value x = graph.input("x", DType::f32, {5, n});
  const Value scale = graph.input("scale", {.dtype = DType::f64, .on_host = true});
  const Value positions = graph.cast(graph.iota(n), DType::f32);
  graph.output(graph.softmax(graph.add(graph.mul(x, graph.cast(scale, DType::f32)), positions)));
  EXPECT_EQ(check(graph), 1);
}

TEST_P(Loops, FunctionsOfFloatsAreAccurate) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor values = sweep(dtype, 1e-9, 80, 4000);
    Graph graph;
    const Value x = input_like(graph, "x", values);
    for (const MapOp op : {MapOp::sqrt, MapOp::rsqrt, MapOp::exp, MapOp::expm1, MapOp::log,
                           MapOp::log1p, MapOp::sin, MapOp::cos, MapOp::tanh, MapOp::erf}) {
      graph.output(graph.map(op, {x}));
    }
    graph.output(graph.map(MapOp::pow, {x, graph.constant_like(x, 1.75)}));
    check(graph, {{values}, on_cpu() && dtype == DType::f32 ? 1.5 : 4});
  }
}

TEST_P(Loops, ErfIsAccurateWhereItsTwoFormsMeet) {
  const Tensor values = sweep(DType::f32, 0.85, 1.1, 20000);
  Graph graph;
  graph.output(graph.map(MapOp::erf, {input_like(graph, "x", values)}));
  check(graph, {{values}, on_cpu() ? 1.5 : 4});
}

TEST_P(Loops, LogarithmsAndPowersOverAllExponents) {
  if (!on_cpu()) {
    GTEST_SKIP() << "a GPU's functions come from its library";
  }
  const Tensor values = sweep(DType::f32, 1e-45, 3e38, 4000);
  Graph graph;
  const Value x = input_like(graph, "x", values);
  graph.output(graph.map(MapOp::log, {x}));
  graph.output(graph.map(MapOp::log1p, {x}));
  graph.output(graph.map(MapOp::pow, {x, graph.constant_like(x, -1.25)}));
  graph.output(graph.map(MapOp::pow, {graph.constant_like(x, 1.001953125), x}));
  graph.output(graph.map(MapOp::pow, {x, x}));
  check(graph, {{values}, 1.5});
}

TEST_P(Loops, ExponentialsSaturate) {
  const Tensor values = sweep(DType::f32, 1e-3, 1e4, 2000);
  Graph graph;
  const Value x = input_like(graph, "x", values);
  graph.output(graph.map(MapOp::exp, {x}));
  graph.output(graph.map(MapOp::tanh, {x}));
  graph.output(graph.map(MapOp::erf, {x}));
  graph.output(
      graph.map(MapOp::sigmoid, {graph.map(MapOp::max, {x, graph.constant_like(x, -80.0)})}));
  check(graph, {{values}, 4});
}

TEST_P(Loops, ExactOperationsOnFloats) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor a = sweep(dtype, 1e-3, 1e8, 100);
    Tensor b = a;
    std::rotate(b.floats.begin(), b.floats.begin() + 3, b.floats.end());
    Graph graph;
    const Value x = input_like(graph, "x", a);
    const Value y = input_like(graph, "y", b);
    for (const MapOp op :
         {MapOp::neg, MapOp::abs, MapOp::floor, MapOp::ceil, MapOp::trunc, MapOp::round}) {
      graph.output(graph.map(op, {x}));
    }
    for (const MapOp op : {MapOp::sub, MapOp::mul, MapOp::div, MapOp::rem, MapOp::min, MapOp::max,
                           MapOp::eq, MapOp::ne, MapOp::lt, MapOp::le}) {
      graph.output(graph.map(op, {x, y}));
    }
    graph.output(graph.select(graph.map(MapOp::lt, {x, y}), x, y));
    check(graph, {{a, b}, 0});
  }
}

// Another kernel may compute the same product, so it must not be contracted to a multiply-add.
TEST_P(Loops, ProductsAreRoundedBeforeTheyAreAdded) {
  Graph graph;
  const Value x = graph.input("x", DType::f64, {64});
  const Value y = graph.input("y", DType::f64, {64});
  graph.output(graph.add(graph.mul(x, y), graph.input("z", DType::f64, {64})));
  Tensors inputs = random_inputs(graph);
  for (int i = 0; i < 64; ++i) {
    inputs[0].floats[i] /= 3;
    inputs[2].floats[i] = -(inputs[0].floats[i] * inputs[1].floats[i]);
  }
  check(graph, {inputs, 0});
}

TEST_P(Loops, IntegersWrap) {
  for (const DType dtype : {DType::u8, DType::i8, DType::i16, DType::i32, DType::i64}) {
    SCOPED_TRACE(name_of(dtype));
    Graph graph;
    const Value x = graph.input("x", dtype, {77});
    const Value y = graph.input("y", dtype, {77});
    const Value odd = graph.map(MapOp::bit_or, {y, graph.constant_like(y, 1)});
    for (const MapOp op : {MapOp::neg, MapOp::abs, MapOp::bit_not}) {
      graph.output(graph.map(op, {x}));
    }
    for (const MapOp op : {MapOp::add, MapOp::sub, MapOp::mul, MapOp::div, MapOp::rem, MapOp::min,
                           MapOp::bit_and, MapOp::bit_xor, MapOp::lt}) {
      graph.output(graph.map(op, {x, odd}));
    }
    Tensors inputs = random_inputs(graph, std::numeric_limits<std::int64_t>::max());
    if (dtype != DType::u8) {
      inputs[0].integers[0] =
          std::numeric_limits<std::int64_t>::min() >> (64 - 8 * byte_size(dtype));
      inputs[1].integers[0] = -1;
    }
    check(graph, inputs);
  }
}

TEST_P(Loops, Booleans) {
  Graph graph;
  const Value a = graph.input("a", DType::boolean, {5, 41});
  const Value b = graph.input("b", DType::boolean, {41});
  graph.output(graph.map(MapOp::bit_not, {a}));
  for (const MapOp op : {MapOp::bit_and, MapOp::bit_xor, MapOp::max, MapOp::lt, MapOp::eq}) {
    graph.output(graph.map(op, {a, b}));
  }
  graph.output(graph.cast(a, DType::bf16));
  graph.output(graph.cast(a, DType::i64));
  check(graph);
}

TEST_P(Loops, NarrowFloatsRoundAndOverflow) {
  Tensor values = sweep(DType::f32, 1e-9, 1e6, 3000);
  // Every tie of the 8-bit formats, and many of the 16-bit ones.
  for (int i = 0; i < 4096; ++i) {
    values.floats.push_back(std::ldexp(i % 64, i / 64 - 40));
    values.floats.push_back(std::ldexp(i, i % 32 - 26));
  }
  values.shape = {std::ssize(values.floats)};
  Graph graph;
  const Value x = input_like(graph, "x", values);
  for (const DType dtype : {DType::f8e4m3, DType::f8e5m2, DType::f16, DType::bf16}) {
    graph.output(graph.cast(x, dtype));
    graph.output(graph.cast(graph.cast(x, dtype), DType::f32));
  }
  check(graph, {{values}, 0});
}

TEST_P(Loops, CastsBetweenAllDTypes) {
  const std::vector dtypes{DType::boolean, DType::u8,  DType::i8,     DType::i16,
                           DType::i32,     DType::i64, DType::f16,    DType::bf16,
                           DType::f32,     DType::f64, DType::f8e4m3, DType::f8e5m2};
  for (const DType from : {DType::i8, DType::i64, DType::f8e4m3, DType::f16, DType::f64}) {
    SCOPED_TRACE(name_of(from));
    Graph graph;
    const Value x = graph.input("x", from, {64});
    for (const DType to : dtypes) {
      graph.output(graph.cast(x, to));
    }
    Tensors inputs = random_inputs(graph, 1000);
    for (double& value : inputs[0].floats) {
      value = std::abs(value) * 64;
    }
    check(graph, {inputs, 0});
  }
}

TEST_P(Loops, Transposes) {
  for (const auto& [dtype, rows, columns] : {std::tuple(DType::f32, 128, 192),
                                             {DType::bf16, 131, 203},
                                             {DType::u8, 70, 33},
                                             {DType::f64, 9, 40}}) {
    Graph graph;
    const Value a = graph.input("a", dtype, {2, rows, columns});
    const Value b = graph.input("b", dtype, {2, columns, rows});
    const Value sum = graph.add(a, graph.transpose(b));
    graph.output(graph.store(sum));
    graph.output(graph.store(graph.transpose(sum)));
    EXPECT_EQ(check(graph, random_inputs(graph, 100)), 1);
  }
}

TEST_P(Loops, RepeatedPixelsAreMovedChannelsLast) {
  for (const auto& [factor, channels] : {std::pair(2, 64), {3, 37}}) {
    Graph graph;
    const Value image = graph.input("image", DType::bf16, {2, channels, 7, 1, 9, 1});
    const Value larger = graph.expand(image, {2, channels, 7, factor, 9, factor});
    const Value pixels = graph.reshape(larger, {2, channels, 63 * factor * factor});
    graph.output(graph.store(graph.transpose(pixels)));
    EXPECT_EQ(check(graph), 1);
  }
}

TEST_P(Loops, ViewsAndConcatenations) {
  Graph graph;
  const Value x = graph.input("x", DType::f16, {6, 10, 64});
  const Value low = graph.slice(x, -1, 0, 32);
  const Value high = graph.slice(x, -1, 32, 32);
  graph.output(graph.add(x, graph.concat({graph.map(MapOp::neg, {high}), low}, -1)));
  graph.output(graph.store(graph.permute(graph.slice(x, -1, 1, 21, 3), {1, 0, 2})));
  graph.output(graph.pad(graph.reshape(graph.permute(x, {1, 0, 2}), {10, 384}), 1, 3, 2, 7.0));
  check(graph);
}

TEST_P(Loops, WindowsOverPadding) {
  for (const auto& [dtype, padding, stride] : {std::tuple(DType::f32, 1, 2),
                                               {DType::f32, 2, 1},
                                               {DType::bf16, 1, 1},
                                               {DType::u8, 1, 2},
                                               {DType::f64, 1, 3}}) {
    Graph graph;
    const Value padded = graph.pad(graph.input("x", dtype, {5, 102}), 1, padding, padding, 0.0);
    const auto tap = [&, step = stride](int start) {
      return graph.slice(padded, 1, start, 102 / step, step);
    };
    graph.output(graph.add(graph.sub(tap(0), tap(1)), tap(2)));
    check(graph, exact_inputs(graph, 200));
  }
}

TEST_P(Loops, PositionsThatOutgrow32Bits) {
  for (const std::int64_t factor : {1000, 100'000'000}) {
    Graph graph;
    const Value position = graph.iota(75);
    const auto number = [&](std::int64_t value) { return graph.constant_like(position, value); };
    const Value scaled = graph.mul(graph.sub(position, number(37)), number(factor));
    const Value quotient = graph.div(scaled, number(-7));
    graph.output(graph.add(graph.cast(quotient, DType::f64), graph.input("x", DType::f64, {75})));
    check(graph, {exact_inputs(graph), 0});
  }
}

TEST_P(Loops, Gathers) {
  Graph graph;
  const Value table = graph.input("table", DType::bf16, {50, 72});
  const Value tokens = graph.input("tokens", DType::i64, {3, 7});
  const Value picks = graph.input("picks", DType::i64, {50, 19});
  graph.output(graph.take(table, 0, tokens));
  graph.output(graph.take_along(table, 1, picks));
  check(graph, random_inputs(graph, 50));
}

TEST_P(Loops, ScattersAddDuplicates) {
  Graph graph;
  const Value base = graph.input("base", DType::f32, {9, 300});
  const Value rows = graph.input("rows", DType::f32, {400, 300});
  const Value index = graph.input("index", DType::i64, {400, 1});
  const Value counts = graph.input("counts", DType::i64, {9});
  const Value bins = graph.input("bins", DType::i64, {1001});
  graph.output(graph.scatter(base, rows, {-1, 1}, {index}, true));
  graph.output(graph.scatter(counts, graph.constant_like(bins, 1), {-1}, {bins}, true));
  // Narrow elements share a word, and these stay exact in any order.
  const Value few_bins = graph.slice(bins, 0, 0, 100);
  for (const DType dtype : {DType::bf16, DType::u8}) {
    const Value ones = graph.constant(dtype, 1, {100});
    graph.output(graph.scatter(graph.cast(counts, dtype), ones, {-1}, {few_bins}, true));
  }
  check(graph, exact_inputs(graph, 9));
}

TEST_P(Loops, ScatterUpdatesACache) {
  Graph graph;
  const Value cache = graph.input("cache", DType::bf16, {4, 20, 24});
  const Value fresh = graph.input("fresh", DType::bf16, {4, 2, 24});
  const Value places = graph.input("places", DType::i64, {2, 1});
  graph.update(cache, graph.scatter(cache, fresh, {0, -1, 2}, {places}));
  Tensors inputs = random_inputs(graph);
  inputs[2].integers = {19, 3};
  EXPECT_EQ(check(graph, inputs), 1);
}

TEST_P(Loops, BadIndicesAreFaults) {
  for (const bool scatters : {false, true}) {
    Graph graph;
    const Value table = graph.input("table", DType::f32, {10});
    const Value index = graph.input("index", DType::i64, {37});
    graph.output(scatters ? graph.scatter(table, graph.cast(index, DType::f32), {-1}, {index}, true)
                          : graph.take(table, 0, index));
    for (const std::int64_t bad : {std::int64_t{10}, std::int64_t{-1}, std::int64_t{1} << 40}) {
      Tensors inputs = random_inputs(graph, 10);
      inputs[1].integers.back() = bad;
      check(graph, {.inputs = inputs, .fault = ir::Fault::index_out_of_range});
    }
  }
}

TEST_P(Loops, DivisionByZeroIsAFaultOnlyInsideTheTensor) {
  Graph graph;
  const Value x = graph.input("x", DType::i32, {19});
  graph.output(graph.div(graph.constant_like(x, 100), x));
  Tensor divisors{DType::i32, {19}, {}, std::vector<std::int64_t>(19, 7)};
  check(graph, Tensors{divisors});
  divisors.integers.back() = 0;
  if (on_cpu()) {
    check(graph, {.inputs = {divisors}, .fault = ir::Fault::division_by_zero});
  }
}

}  // namespace
}  // namespace rabbet::test
