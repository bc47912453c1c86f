#include "interpreter/interpreter.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "interpreter/scalars.h"
#include "ir/scalar_operations.h"
#include "ir/text.h"
#include "rabbet/error.h"

namespace rabbet::interpreter {
namespace {

using Floats = std::vector<double>;
using Integers = std::vector<std::int64_t>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

// Each input takes its dtype and shape from the graph.
Results run(std::string_view text, const std::vector<Floats>& values) {
  const ir::Graph graph = ir::from_text(text);
  std::vector<Tensor> inputs = random_inputs(graph, 0);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (is_float(inputs[i].dtype)) {
      inputs[i].floats = values[i];
    } else {
      inputs[i].integers.assign(values[i].begin(), values[i].end());
    }
  }
  return interpret(graph, inputs);
}

TEST(Rounding, EveryNarrowCodeSurvivesAndEveryMidpointGoesToEven) {
  for (const DType dtype : {DType::f8e4m3, DType::f8e5m2, DType::f16, DType::bf16}) {
    for (int code = 0; code < 1 << (8 * byte_size(dtype)); ++code) {
      const double value = decode_narrow(dtype, code);
      const double next = decode_narrow(dtype, code + 1);
      if (!std::isnan(value)) {
        ASSERT_EQ(encode_narrow(dtype, value), code);
      }
      if (std::isfinite(next) && std::isfinite(value)) {
        ASSERT_EQ(encode_narrow(dtype, (value + next) / 2), code + code % 2);
      }
    }
    EXPECT_TRUE(std::isnan(round_to(dtype, nan)));
  }
}

TEST(Rounding, TheEndsOfEachRangeAreEagers) {
  EXPECT_EQ(round_to(DType::f8e4m3, 1e6), 448);
  EXPECT_EQ(round_to(DType::f8e4m3, -inf), -448);
  EXPECT_EQ(decode_narrow(DType::f8e4m3, 1), 0x1p-9);
  EXPECT_EQ(round_to(DType::f8e5m2, 61439), 57344);
  EXPECT_EQ(round_to(DType::f8e5m2, 61440), inf);
  EXPECT_EQ(round_to(DType::f16, 65519), 65504);
  EXPECT_EQ(round_to(DType::f16, 65520), inf);
  EXPECT_EQ(encode_narrow(DType::f16, 1), 0x3c00);
  EXPECT_EQ(encode_narrow(DType::bf16, -2), 0xc000);
  EXPECT_EQ(round_to(DType::bf16, 1e300), inf);
}

TEST(Interpreter, CastRoundsButConvertWaitsForAComparison) {
  const auto out = run(R"(x = input f32[]
                          a = cast x bf16
                          b = convert x bf16
                          e = eq a, b
                          f = convert x f8e5m2
                          i = cast x i8
                          output a, b, e, f, i)",
                       {{-100.25}})
                       .outputs;
  EXPECT_EQ(out[0].floats, Floats{-100});
  EXPECT_EQ(out[1].floats, Floats{-100.25});
  EXPECT_EQ(out[2].integers, Integers{1});
  EXPECT_EQ(out[3].floats, Floats{-96});
  EXPECT_EQ(out[4].integers, Integers{-100});
}

TEST(Interpreter, IntegersWrapAndTruncate) {
  const auto out = run(R"(a = input i8[3]
                          b = input i8[3]
                          s = add a, b
                          q = div a, b
                          r = rem a, b
                          t = lt a, b
                          n = bit_not t
                          output s, q, r, n)",
                       {{127, -128, -7}, {2, -1, 2}})
                       .outputs;
  EXPECT_EQ(out[0].integers, (Integers{-127, 127, -5}));
  EXPECT_EQ(out[1].integers, (Integers{63, -128, -3}));
  EXPECT_EQ(out[2].integers, (Integers{1, 0, -1}));
  EXPECT_EQ(out[3].integers, (Integers{1, 0, 0}));
  EXPECT_EQ(ir::apply_to_integers(MapOp::div, DType::i64, INT64_MIN, -1), INT64_MIN);
}

TEST(Interpreter, NanWinsAndTiesGoToTheFirst) {
  const auto out = run(R"(x = input f32[2, 4]
                          m = max x axes=[1]
                          a = argmax x axes=[1]
                          b = argmin x axes=[0, 1]
                          output m, a, b)",
                       {{1, 5, 5, -inf, 9, nan, 0, nan}})
                       .outputs;
  EXPECT_EQ(out[0].floats[0], 5);
  EXPECT_TRUE(std::isnan(out[0].floats[1]));
  EXPECT_EQ(out[1].integers, (Integers{1, 1}));
  EXPECT_EQ(out[2].integers, Integers{5});
  for (const MapOp op : {MapOp::min, MapOp::max}) {
    EXPECT_TRUE(std::isnan(ir::apply_to_floats(op, nan, 1)));
    EXPECT_TRUE(std::isnan(ir::apply_to_floats(op, 1, nan)));
  }
}

TEST(Interpreter, ReducesInBlocksAndOverNothing) {
  const auto out = run(R"(x = input f32[2, 5]
                          s = sum x axes=[1] block=2
                          a = argmax x axes=[1] block=3
                          e = slice x axis=1 extent=0
                          p = product e axes=[1]
                          output s, a, p)",
                       {{1, 2, 3, 4, 5, 9, 8, 7, 6, 5}})
                       .outputs;
  EXPECT_EQ(out[0].floats, (Floats{3, 7, 5, 17, 13, 5}));
  EXPECT_EQ(out[1].integers, (Integers{2, 4, 0, 3}));
  EXPECT_EQ(out[2].floats, (Floats{1, 1}));
}

TEST(Interpreter, ContractsEachBatchWithEachRightOperand) {
  const auto out = run(R"(x = input f32[2, 1, 2]
                          v = input f32[2, 2, 1]
                          w = concat v, v axis=2
                          p, q = contract x, v, w
                          output p, q)",
                       {{1, 2, 3, 4}, {5, 6, 7, 8}})
                       .outputs;
  EXPECT_EQ(out[0].floats, (Floats{17, 53}));
  EXPECT_EQ(out[1].floats, (Floats{17, 17, 53, 53}));
}

TEST(Interpreter, AsStridedReadsTheOperandsOwnLayout) {
  const auto out = run(R"(x = input f32[2, 3] strides=[1, 2]
                          a = as_strided x [3] strides=[1] offset=1
                          output a)",
                       {{1, 2, 3, 4, 5, 6}})
                       .outputs;
  EXPECT_EQ(out[0].floats, (Floats{4, 2, 5}));
  EXPECT_THROW(run("x = input f32[2] strides=[2]\na = as_strided x [2] strides=[1]", {}), Error);
}

TEST(Interpreter, NodesReadInputsAsTheyWereBeforeAnUpdate) {
  const Results results = run(R"(x = input f32[3]
                                 i = input i64[2]
                                 g = gather x, i follows=[-1]
                                 s = scatter x, g, i follows=[-1] accumulate
                                 update x = s
                                 n = neg x
                                 output n)",
                              {{1, 2, 3}, {2, 2}});
  EXPECT_EQ(results.inputs[0].floats, (Floats{1, 2, 9}));
  EXPECT_EQ(results.outputs[0].floats, (Floats{-1, -2, -3}));
}

TEST(Interpreter, RaisesFaults) {
  const char* lookup = "i = input i64[2]\ng = gather i, i follows=[-1]";
  EXPECT_THROW(run(lookup, {{0, 2}}), IndexError);
  EXPECT_THROW(run(lookup, {{-1, 0}}), IndexError);
  EXPECT_THROW(run("i = input i64[]\nc = checked_index i, i", {{3}}), IndexError);
  EXPECT_THROW(run("i = input i32[]\nq = rem i, i", {{0}}), ZeroDivisionError);
  EXPECT_THROW(run("x = input f32[2]", {{1}}), Error);
}

TEST(Interpreter, LeavesCallsToItsHandler) {
  const ir::Graph graph =
      ir::from_text("x = input f32[2]\ny = call \"same\"(x) results=[f32[2]]\noutput y");
  const std::vector<Tensor> inputs = random_inputs(graph, 1);
  const auto same = [](const ir::Call&, const std::vector<Tensor>& operands) { return operands; };
  EXPECT_EQ(interpret(graph, inputs, same).outputs[0].floats, inputs[0].floats);
  EXPECT_THROW(interpret(graph, inputs), Error);
}

TEST(Tensor, GoesThroughStridedMemoryInEveryDtype) {
  const Integers strides{1, 5};
  for (int number = 0; number <= static_cast<int>(DType::f64); ++number) {
    const auto dtype = static_cast<DType>(number);
    const Tensor tensor = random_tensor({{dtype, {3, 4}}, {1, 5}}, 7, INT64_MAX);
    Integers memory(20);
    write_tensor(tensor, memory.data(), strides);
    const Tensor copy = read_tensor(memory.data(), dtype, tensor.shape, strides);
    EXPECT_EQ(copy.floats, tensor.floats);
    EXPECT_EQ(copy.integers, tensor.integers);
  }
  const std::int16_t memory[] = {1, -2, 3, -4};
  EXPECT_EQ(read_tensor(memory, DType::i16, Integers{2, 2}, Integers{1, 2}).integers,
            (Integers{1, 3, -2, -4}));
}

}  // namespace
}  // namespace rabbet::interpreter
