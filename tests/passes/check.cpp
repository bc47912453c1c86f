#include "passes/check.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "interpreter/interpreter.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/node_order.h"

namespace rabbet::passes {
namespace {

using interpreter::Tensor;

void expect_same_tensors(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual) {
  ASSERT_EQ(expected.size(), actual.size());
  for (std::size_t t = 0; t < expected.size(); ++t) {
    ASSERT_TRUE(expected[t].dtype == actual[t].dtype && expected[t].shape == actual[t].shape);
    ASSERT_TRUE(expected[t].integers == actual[t].integers) << "in tensor " << t;
    for (std::size_t i = 0; i < expected[t].floats.size(); ++i) {
      const double want = expected[t].floats[i];
      const double got = actual[t].floats[i];
      // The interpreter does not round to f32 between operations, as folding does.
      const bool close = want == got || (std::isnan(want) && std::isnan(got)) ||
                         std::abs(want - got) <= 1e-7 * std::max(1.0, std::abs(want));
      ASSERT_TRUE(close) << "element " << i << " of tensor " << t << ": " << got << ", not "
                         << want;
    }
  }
}

}  // namespace

std::string canonical_text(ir::Graph graph) {
  std::vector<ir::NodeId> wanted;
  for (const std::vector<ir::ValueId>& values : {graph.inputs(), graph.outputs}) {
    for (ir::ValueId value : values) {
      wanted.push_back(graph.producer_id(value));
    }
  }
  graph.keep(order_live_nodes(graph, wanted));
  return ir::to_text(graph, ir::TextMode::key);
}

void expect_same_values(const ir::Graph& before, const ir::Graph& after, std::uint64_t seed) {
  ir::verify(after);
  const auto copy = [](const ir::Call& call, const std::vector<Tensor>& operands) {
    return std::vector<Tensor>(call.results.size(), operands.front());
  };
  const std::vector<Tensor> inputs = interpreter::random_inputs(before, seed, 3);
  const interpreter::Results expected = interpreter::interpret(before, inputs, copy);
  const interpreter::Results actual = interpreter::interpret(after, inputs, copy);
  expect_same_tensors(expected.outputs, actual.outputs);
  expect_same_tensors(expected.inputs, actual.inputs);
}

void expect_rewrite(const PassFunction& pass, const std::string& before, const std::string& after) {
  const ir::Graph graph = ir::from_text(before);
  const ir::Graph result = pass(graph);
  const ir::Graph expected = ir::from_text(after);
  EXPECT_EQ(canonical_text(result), canonical_text(expected));
  EXPECT_EQ(result.node_count(), expected.node_count()) << "dead nodes remain";
  expect_same_values(graph, result);
}

void expect_unchanged(const PassFunction& pass, const std::string& text) {
  expect_rewrite(pass, text, text);
}

int count_nodes(const ir::Graph& graph, std::string_view operation) {
  return static_cast<int>(
      std::count_if(graph.nodes().begin(), graph.nodes().end(),
                    [&](const ir::Node& node) { return name_of(node.operation) == operation; }));
}

}  // namespace rabbet::passes
