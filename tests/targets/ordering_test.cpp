// Scans and sorts.
#include <limits>
#include <tuple>

#include "targets/on_target.h"

namespace rabbet::test {
namespace {

RABBET_TARGET_SUITE(Ordering);

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Graph every_scan(DType dtype, Shape shape, int axis) {
  Graph graph;
  const Value x = graph.input("x", dtype, std::move(shape));
  for (const ScanKind kind :
       {ScanKind::cumsum, ScanKind::cumprod, ScanKind::cummax, ScanKind::cummin}) {
    graph.output(graph.scan(kind, x, axis));
  }
  if (is_float(dtype)) {
    graph.output(graph.scan(ScanKind::logcumsumexp, x, axis));
  }
  return graph;
}

Tensors with_specials(Tensors inputs) {
  if (std::vector<double>& values = inputs[0].floats; !values.empty()) {
    values[0] = values[1] = values[40] = -infinity;
    values[values.size() / 2] = infinity;
    values[values.size() - 9] = not_a_number;
    values[41] = -0.0;
  }
  return inputs;
}

TEST_P(Ordering, EveryScanAlongEitherAxis) {
  if (!runs(ir::Form::scan)) {
    GTEST_SKIP() << "the target has no scans";
  }
  for (const auto& [dtype, shape, axis] : {std::tuple(DType::f32, Shape{21, 301}, 1),
                                           {DType::f32, Shape{2, 101, 44}, 1},
                                           {DType::i16, Shape{70, 19}, 1}}) {
    const Graph graph = every_scan(dtype, shape, axis);
    EXPECT_EQ(check(graph, with_specials(exact_inputs(graph, 1 << 14))), 1);
  }
}

TEST_P(Ordering, FewLongGroupsAreAlsoScannedInBlocks) {
  if (!runs(ir::Form::scan)) {
    GTEST_SKIP() << "the target has no scans";
  }
  for (const auto& [shape, axis] : {std::pair(Shape{1, 40003}, 1), {Shape{6001, 4}, 0}}) {
    const Graph graph = every_scan(DType::f32, shape, axis);
    check(graph, exact_inputs(graph));
  }
}

TEST_P(Ordering, SortsOfEveryKeyWidth) {
  if (!runs(ir::Form::sort)) {
    GTEST_SKIP() << "the target has no sorts";
  }
  for (const auto& [dtype, shape, descending] : {std::tuple(DType::f32, Shape{3, 4096}, false),
                                                 {DType::f16, Shape{300, 5}, true},
                                                 {DType::f64, Shape{5, 700}, true},
                                                 {DType::i8, Shape{9, 100}, false}}) {
    Graph graph;
    const Value x = graph.input("x", dtype, shape);
    const Value order = graph.argsort(x, 1, descending);
    graph.output(order);
    graph.output(graph.scan(ScanKind::cummax, graph.take_along(x, 1, order), 1));
    EXPECT_EQ(check(graph, with_specials(random_inputs(graph, 100))), 1);
  }
}

}  // namespace
}  // namespace rabbet::test
