// Which softmaxes between two products become online ones, and which masks become block masks.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "fusion/simulate.h"
#include "ir/builder.h"

namespace rabbet::fusion {
namespace {

using ir::Form;
using ir::ValueId;
using testing::ElementsAre;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
const std::vector<Form> attention_forms{Form::operand_program, Form::chain, Form::reducing_link,
                                        Form::online_softmax};

struct Draft : ir::Builder {
  explicit Draft(ir::Graph& graph) : Builder(graph) {}

  ValueId fresh(const Shape& shape, DType dtype = DType::f32) {
    return input("in" + std::to_string(graph().inputs().size()), dtype, shape);
  }
  ValueId scores(int queries = 3, int keys = 21) {
    const ValueId query = fresh({queries, 2});
    return matmul(query, fresh({2, keys}));
  }
  ValueId attend(ValueId weights) { return matmul(weights, fresh({extent(weights, -1), 2})); }
  ValueId exp(ValueId x) { return map(MapOp::exp, {x}); }
  ValueId largest(ValueId x) { return reduce(ReduceKind::max, x, {-1}, true); }
  ValueId hide(ValueId x, ValueId shown) {
    return select(shown, x, constant(DType::f32, minus_infinity));
  }
  // Query i sees the keys up to i + reach.
  ValueId causal(ValueId x, int reach) {
    const ValueId last = add(unsqueeze(iota(extent(x, 0)), 1), constant(DType::i64, Size(reach)));
    return map(MapOp::le, {iota(extent(x, 1)), last});
  }
};

using Body = std::function<ValueId(Draft&)>;

// The kernels with a product, once the simulator has agreed with the interpreter.
std::vector<ir::Kernel> products_of(const Body& body) {
  ir::Graph graph;
  Draft draft(graph);
  const ValueId result = body(draft);
  graph.outputs.push_back(result);
  EXPECT_EQ(disagreement(graph, interpreter::random_inputs(graph, 1), attention_forms), "");
  std::vector<ir::Kernel> kernels =
      plan(graph, attention_forms).kernels({.forms = attention_forms});
  std::erase_if(kernels, [](const ir::Kernel& kernel) { return !kernel.product; });
  return kernels;
}

ir::Kernel only_product(const Body& body) {
  const std::vector<ir::Kernel> kernels = products_of(body);
  EXPECT_EQ(kernels.size(), 1);
  return kernels.back();
}

bool is_online(const Body& body) {
  return std::ranges::any_of(products_of(body), [](const ir::Kernel& kernel) {
    return !kernel.links.empty() && ir::has<ir::scalar::Running>(kernel.links.back().part.program);
  });
}

TEST(OnlineSoftmax, TakesAnyProgramOnTheScores) {
  const ir::Kernel kernel = only_product([](Draft& d) {
    const ValueId capped = d.map(MapOp::tanh, {d.scores()});
    return d.attend(d.softmax(d.add(capped, d.fresh({21}))));
  });
  EXPECT_THAT(ir::forms_of(kernel), ElementsAre(Form::chain, Form::online_softmax));
}

TEST(OnlineSoftmax, HasNoLimitOnTheKeys) {
  EXPECT_TRUE(is_online([](Draft& d) { return d.attend(d.softmax(d.scores(1, 700))); }));
}

TEST(OnlineSoftmax, GivesAHiddenRowWhatTheCodeGivesIt) {
  for (const bool zeros : {false, true}) {
    EXPECT_TRUE(is_online([&](Draft& d) {
      const ValueId scores = d.scores();
      const ValueId masked = d.hide(scores, d.causal(scores, -1));
      const ValueId is_hidden =
          d.map(MapOp::eq, {d.largest(masked), d.constant(DType::f32, minus_infinity)});
      const ValueId weights = d.softmax(masked);
      return d.attend(zeros ? d.select(is_hidden, d.constant(DType::f32, 0.0), weights) : weights);
    }));
  }
}

TEST(OnlineSoftmax, MayHaveASinkInItsSum) {
  EXPECT_TRUE(is_online([](Draft& d) {
    const ValueId scores = d.scores();
    const ValueId sink = d.fresh({3, 1});
    const ValueId centre = d.map(MapOp::max, {d.largest(scores), sink});
    const ValueId weights = d.exp(d.sub(scores, centre));
    return d.attend(d.div(weights, d.add(d.sum(weights, {1}, true), d.exp(d.sub(sink, centre)))));
  }));
}

TEST(OnlineSoftmax, StoresItsLogSumExpFromTheEpilogue) {
  const ir::Kernel kernel = only_product([](Draft& d) {
    const ValueId scores = d.scores();
    const ValueId largest = d.largest(scores);
    const ValueId weights = d.exp(d.sub(scores, largest));
    const ValueId total = d.sum(weights, {1}, true);
    d.graph().outputs.push_back(d.add(largest, d.map(MapOp::log, {total})));
    return d.attend(d.div(weights, total));
  });
  EXPECT_THAT(ir::forms_of(kernel), ElementsAre(Form::chain, Form::online_softmax));
  EXPECT_FALSE(ir::has<ir::scalar::Store>(kernel.links.at(0).part.program));
}

TEST(OnlineSoftmax, IsNotFormedWhereTheWeightsAreNeededWhole) {
  EXPECT_FALSE(is_online([](Draft& d) {
    const ValueId weights = d.softmax(d.scores());
    d.graph().outputs.push_back(weights);
    return d.attend(weights);
  }));
  EXPECT_FALSE(
      is_online([](Draft& d) { return d.attend(d.map(MapOp::tanh, {d.softmax(d.scores())})); }));
  EXPECT_FALSE(is_online([](Draft& d) {
    const ValueId weights = d.softmax(d.scores());
    return d.attend(d.mul(weights, d.fresh({21})));
  }));
}

TEST(BlockMasks, ComeFromPositions) {
  const ir::Kernel kernel = only_product([](Draft& d) {
    const ValueId scores = d.scores(3, 400);
    return d.attend(d.softmax(d.hide(scores, d.causal(scores, 254))));
  });
  const ir::BlockMask& mask = kernel.product.value().visited_k.value();
  EXPECT_TRUE(mask.columns == 128 && mask.program.columns == 4);
}

// Too large to simulate quickly.
TEST(BlockMasks, DivideTheQueriesToo) {
  ir::Graph graph;
  Draft d(graph);
  const ValueId scores = d.scores(300, 400);
  graph.outputs = {d.attend(d.softmax(d.hide(scores, d.causal(scores, 0))))};
  const ir::Kernel kernel = plan(graph, attention_forms).kernels({.forms = attention_forms}).back();
  const ir::BlockMask& mask = kernel.product.value().visited_k.value();
  EXPECT_TRUE(mask.rows == 128 && mask.program.rows == 3 && mask.program.columns == 4);
}

TEST(BlockMasks, ComeFromAnAddedMaskThatAllQueriesShare) {
  const ir::Kernel kernel = only_product([](Draft& d) {
    const ValueId shown = d.map(MapOp::lt, {d.iota(300), d.constant(DType::i64, Size(140))});
    const ValueId bias = d.hide(d.constant(DType::f32, 0.0), shown);
    return d.attend(d.softmax(d.add(d.scores(4, 300), bias)));
  });
  const ir::BlockMask& mask = kernel.product.value().visited_k.value();
  EXPECT_TRUE(mask.program.rows == 1 && mask.program.columns == 3);
}

TEST(BlockMasks, AreNotMadeOfAMaskThatLaterWorkUndoes) {
  const ir::Kernel kernel = only_product([](Draft& d) {
    const ValueId scores = d.scores(2, 300);
    return d.attend(d.softmax(d.map(MapOp::tanh, {d.hide(scores, d.causal(scores, 5))})));
  });
  EXPECT_THAT(ir::forms_of(kernel), ElementsAre(Form::chain, Form::online_softmax));
}

}  // namespace
}  // namespace rabbet::fusion
