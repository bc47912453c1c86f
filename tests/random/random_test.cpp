#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "interpreter/interpreter.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "rabbet/error.h"
#include "random/expectation.h"
#include "random/generate.h"
#include "random/input_data.h"
#include "random/shrink.h"

namespace rabbet::random {
namespace {

std::vector<interpreter::Tensor> results_of(const ir::Graph& graph) {
  auto [outputs, inputs] = interpreter::interpret(graph, input_data(graph));
  outputs.insert(outputs.end(), inputs.begin(), inputs.end());
  return outputs;
}

TEST(RandomPrograms, PassesKeepTheirValues) {
  const Profile small{{DType::f32, DType::bf16}, false, 18};
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const ir::Graph graph = generate(seed, small);
    const Expectation expectation(graph, input_data(graph));
    EXPECT_NO_THROW(expectation.check(results_of(passes::run_pipeline(graph)))) << "seed " << seed;
  }
}

TEST(RandomPrograms, OneWrongElementIsNoticed) {
  const ir::Graph graph = ir::from_text(R"(
    x = input bf16[1, 9, 40]
    w = input bf16[1, 40, 7]
    p = contract x, w
    output p)");
  std::vector<interpreter::Tensor> results = results_of(graph);
  results[0].floats[11] += 0.125;
  EXPECT_THROW(Expectation(graph, input_data(graph)).check(results), Error);
}

TEST(RandomPrograms, AnOutputMayBeRoundedForItsReadersToo) {
  const auto program = [](std::string_view conversion) {
    return ir::from_text(fmt::format(R"(
      x = input f32[64]
      e = exp x
      a = {} e bf16
      b = convert e bf16
      d = sub b, a
      output a, d)",
                                     conversion));
  };
  const ir::Graph graph = program("convert");
  EXPECT_NO_THROW(Expectation(graph, input_data(graph)).check(results_of(program("cast"))));
}

TEST(RandomPrograms, AFailureShrinksToTheNodeAtFault) {
  const ir::Graph graph = ir::from_text(R"(
    x = input f32[4]
    y = input f32[4]
    a = add x, y
    t = tanh a
    m = mul t, x
    update y = a
    output m, a)");
  const ir::Graph small = shrink(graph, [](const ir::Graph& cut) {
    return std::ranges::any_of(
        cut.nodes(), [](const ir::Node& node) { return name_of(node.operation) == "tanh"; });
  });
  EXPECT_EQ(ir::to_text(small, ir::TextMode::key), "v0 = input f32[4]\nv1 = tanh v0\noutput v1\n");
}

}  // namespace
}  // namespace rabbet::random
