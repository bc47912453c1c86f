#include "passes/simplify_attention.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "ir/applies.h"
#include "ir/products.h"
#include "ir/scalar_operations.h"
#include "ir/segments.h"
#include "ir/view_chain.h"
#include "passes/attention_products.h"
#include "passes/rules.h"
#include "passes/simplify.h"
#include "passes/split_sinks.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;
using Found = std::optional<ValueId>;

constexpr double infinity = std::numeric_limits<double>::infinity();

ValueId operand_of(const ir::Graph& graph, ValueId value, std::size_t position = 0) {
  return graph.producer(value).operands[position];
}

bool is_filled_with(const ir::Graph& graph, ValueId value, double number) {
  const ir::Constant* constant = ir::constant_of(graph, value);
  const double* own = constant != nullptr ? std::get_if<double>(&constant->value) : nullptr;
  return own != nullptr && *own == number;
}

// Whether the value is another float, in a float dtype of 16 bits or more.
bool changes_precision(const ir::Graph& graph, ValueId value) {
  const auto* map = graph.producer(value).as<ir::Map>();
  return map != nullptr && ir::changes_dtype(map->op) && is_float(map->dtype) &&
         byte_size(map->dtype) >= 2 && is_float(graph.dtype(operand_of(graph, value)));
}

ValueId before_rounding(const ir::Graph& graph, ValueId value) {
  return changes_precision(graph, value) ? operand_of(graph, value) : value;
}

// Looks through changes of dtype, apart from a cast that the program rounds with.
ValueId in_any_precision(const ir::Graph& graph, ValueId value) {
  while (changes_precision(graph, value)) {
    const DType from = graph.dtype(operand_of(graph, value));
    if (applies(graph, value, MapOp::cast) && from != graph.dtype(value) &&
        byte_size(from) >= byte_size(graph.dtype(value))) {
      break;
    }
    value = operand_of(graph, value);
  }
  return value;
}

// What a broadcast repeats, in any precision.
ValueId repeated_by(const ir::Graph& graph, ValueId value) {
  const bool repeats = graph.producer(value).as_view<ir::Expand>() != nullptr;
  return in_any_precision(graph, repeats ? operand_of(graph, value) : value);
}

bool reduces_rows_of(const ir::Graph& graph, ValueId total, ReduceKind kind, ValueId rows) {
  const auto* reduce = graph.producer(total).as<ir::Reduce>();
  const std::vector<int> last_axis{static_cast<int>(graph.shape(rows).size()) - 1};
  return reduce != nullptr && reduce->kind == kind && reduce->block == 0 &&
         reduce->axes == last_axis &&
         in_any_precision(graph, operand_of(graph, total)) == in_any_precision(graph, rows);
}

// The max(x) of x - max(x).
Found subtracted_maximum(const ir::Graph& graph, ValueId value) {
  if (!applies(graph, value, MapOp::sub) || !is_float(graph.dtype(value))) {
    return std::nullopt;
  }
  const ValueId maximum = repeated_by(graph, operand_of(graph, value, 1));
  return reduces_rows_of(graph, maximum, ReduceKind::max, operand_of(graph, value)) ? Found(maximum)
                                                                                    : std::nullopt;
}

struct Softmax {
  ValueId scores;
  ValueId total;  // of each row's exponentials
};

// The softmax over the last axis that the value is, as the builder writes one.
std::optional<Softmax> as_softmax(const ir::Graph& graph, ValueId value) {
  const ValueId weights =
      in_any_precision(graph, before_rounding(graph, in_any_precision(graph, value)));
  if (!applies(graph, weights, MapOp::mul)) {
    return std::nullopt;
  }
  const ValueId exponentials = operand_of(graph, weights);
  const ValueId factor = repeated_by(graph, operand_of(graph, weights, 1));
  if (!applies(graph, exponentials, MapOp::exp) || !applies(graph, factor, MapOp::div) ||
      !is_filled_with(graph, operand_of(graph, factor), 1)) {
    return std::nullopt;
  }
  const ValueId difference = operand_of(graph, exponentials);
  const ValueId total = operand_of(graph, factor, 1);
  if (!subtracted_maximum(graph, difference) ||
      !reduces_rows_of(graph, total, ReduceKind::sum, exponentials)) {
    return std::nullopt;
  }
  return Softmax{in_any_precision(graph, operand_of(graph, difference)), total};
}

// The second maximum is 0, or NaN if the first is not finite.
Rewritten subtract_maximum_once(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const Found first =
      subtracted_maximum(graph, value)
          ? subtracted_maximum(graph, in_any_precision(graph, operand_of(graph, value)))
          : std::nullopt;
  const DType dtype = graph.dtype(value);
  if (!first || graph.dtype(*first) != dtype) {
    return std::nullopt;
  }
  const ValueId second = editor.map(MapOp::sub, dtype, {*first, *first});
  const ValueId both = editor.map(MapOp::add, dtype, {*first, second});
  const ValueId centre = editor.expand(both, graph.shape(value));
  return editor.map(MapOp::sub, dtype, {operand_of(graph, *first), centre});
}

// No weight is infinite, and one NaN makes its whole row NaN.
Rewritten test_total_for_nan(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const bool is_equality = applies(graph, value, MapOp::eq);
  if (!is_equality && !applies(graph, value, MapOp::ne)) {
    return std::nullopt;
  }
  const ValueId weights = operand_of(graph, value);
  const ValueId other = operand_of(graph, value, 1);
  const std::optional<Softmax> softmax = as_softmax(graph, weights);
  if (!softmax) {
    return std::nullopt;
  }
  if (is_filled_with(graph, other, infinity) || is_filled_with(graph, other, -infinity)) {
    return editor.constant(DType::boolean, Size(!is_equality), graph.shape(value));
  }
  if (other != weights) {
    return std::nullopt;
  }
  const ValueId of_rows = editor.map(is_equality ? MapOp::eq : MapOp::ne, DType::boolean,
                                     {softmax->total, softmax->total});
  return editor.expand(of_rows, graph.shape(value));
}

// The left operand of a product, before it is reshaped.
Found left_operand(const ir::Graph& graph, ValueId product) {
  if (!ir::is_plain_product(graph.producer(product)) ||
      graph.producer(product).results.size() != 1 ||
      ir::is_eight_bit_product(graph, graph.producer(product))) {
    return std::nullopt;
  }
  const ValueId left = operand_of(graph, product);
  return graph.producer(left).as_view<ir::Reshape>() != nullptr ? operand_of(graph, left) : left;
}

ValueId with_left_operand(Editor& editor, ValueId product, ValueId left) {
  const ir::Node node = editor.graph().producer(product);
  const ValueId matrix = editor.reshape(left, editor.graph().shape(node.operands[0]));
  return editor.add_verbatim(node.operation, {matrix, node.operands[1]}).front();
}

// A hidden score's weight is 0 already, or else NaN. Then so is any that the row shows, which
// makes the row's products NaN in either case.
Rewritten zero_whole_rows(Editor& editor, ValueId product) {
  const ir::Graph& graph = editor.graph();
  const Found left = left_operand(graph, product);
  if (!left || !applies(graph, before_rounding(graph, *left), MapOp::select)) {
    return std::nullopt;
  }
  ir::Node zeroing = graph.producer(before_rounding(graph, *left));
  const ValueId mask = zeroing.operands[0];
  const std::size_t hidden = is_filled_with(graph, zeroing.operands[1], 0) ? 1 : 2;
  const std::optional<Softmax> softmax = as_softmax(graph, zeroing.operands[3 - hidden]);
  if (!softmax || !is_filled_with(graph, zeroing.operands[hidden], 0) ||
      !applies(graph, softmax->scores, MapOp::select) ||
      operand_of(graph, softmax->scores) != mask ||
      !is_filled_with(graph, operand_of(graph, softmax->scores, hidden), -infinity) ||
      graph.shape(mask).back() != graph.shape(operand_of(graph, product)).back()) {
    return std::nullopt;
  }
  const int last_axis = static_cast<int>(graph.shape(mask).size()) - 1;
  const ValueId of_rows =
      editor.add(ir::Reduce{hidden == 1 ? ReduceKind::min : ReduceKind::max, {last_axis}},
                 {repeated_by(graph, mask)});
  zeroing.operands[0] = editor.expand(of_rows, graph.shape(mask));
  const ValueId weights = editor.add(zeroing.operation, zeroing.operands);
  return with_left_operand(editor, product,
                           editor.map(MapOp::convert, graph.dtype(*left), {weights}));
}

// `einsum` may order a group's heads and its queries differently in the two products.
Rewritten permute_rows_later(Editor& editor, ValueId product) {
  const ir::Graph& graph = editor.graph();
  const Found left = left_operand(graph, product);
  const auto* permute = left ? graph.producer(*left).as_view<ir::Permute>() : nullptr;
  if (!left || permute == nullptr) {
    return std::nullopt;
  }
  const ValueId weights = operand_of(graph, *left);
  const bool is_reshaped = graph.producer(weights).as_view<ir::Reshape>() != nullptr;
  if (!as_softmax(graph, is_reshaped ? operand_of(graph, weights) : weights)) {
    return std::nullopt;
  }
  std::vector<int> axes = permute->axes;
  while (!axes.empty() && axes.back() == std::ssize(axes) - 1) {
    axes.pop_back();
  }
  int first_moved = 0;
  while (first_moved < std::ssize(axes) && axes[first_moved] == first_moved) {
    ++first_moved;
  }
  Shape shape = graph.shape(weights);
  const Shape matrix = graph.shape(operand_of(graph, product));
  if (!divides(matrix[0], element_count(Shape(shape.begin(), shape.begin() + first_moved))) ||
      element_count(Shape(shape.begin() + std::ssize(axes), shape.end())) != matrix[2]) {
    return std::nullopt;
  }
  shape.resize(axes.size());
  shape.push_back(graph.shape(product)[2]);
  axes.push_back(static_cast<int>(axes.size()));
  const ValueId sums = editor.reshape(with_left_operand(editor, product, weights), shape);
  const ValueId permuted = editor.permute(sums, axes);
  return editor.reshape(permuted, graph.shape(product));
}

// The views that give `value`, taken of the narrow value that their base has widened.
ValueId before_widening(Editor& editor, ValueId value) {
  const ir::Node node = editor.graph().producer(value);
  return node.as<ir::View>() != nullptr
             ? editor.add(node.operation, {before_widening(editor, node.operands[0])})
             : node.operands[0];
}

// Products of 16-bit floats are exact in fp32, so only the order of summation changes.
bool narrow_scores(Editor& editor) {
  const ir::Graph& graph = editor.graph();
  bool has_changed = false;
  for (const auto& [scores, values] : attention_pairs(graph)) {
    const ir::Node product = graph.node(scores);
    const DType narrow = graph.dtype(graph.node(values).operands[0]);
    const auto is_widened = [&](ValueId operand) {
      const ValueId base = ir::base_of(graph, operand);
      return graph.dtype(base) == DType::f32 && changes_precision(graph, base) &&
             graph.dtype(operand_of(graph, base)) == narrow;
    };
    if (byte_size(narrow) == 2 && product.results.size() == 1 &&
        std::ranges::all_of(product.operands, is_widened)) {
      editor.take_origin_of(product.results[0]);
      const ValueId queries = before_widening(editor, product.operands[0]);
      const ValueId keys = before_widening(editor, product.operands[1]);
      editor.replace(product.results[0],
                     editor.add_verbatim(product.operation, {queries, keys}).front());
      has_changed = true;
    }
  }
  return has_changed;
}

template <RuleFunction* rule>
bool apply_everywhere(Editor& editor) {
  bool has_changed = false;
  const ValueId end = editor.graph().value_count();
  for (ValueId value = 0; value < end; ++value) {
    editor.take_origin_of(value);
    if (const Rewritten simpler = rule(editor, value)) {
      editor.replace(value, *simpler);
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace

ir::Graph simplify_attention(ir::Graph graph) {
  // Each step looks for what the ones before it leave.
  for (const auto step : {apply_everywhere<test_total_for_nan>, apply_everywhere<zero_whole_rows>,
                          apply_everywhere<permute_rows_later>,
                          apply_everywhere<subtract_maximum_once>, split_sinks, narrow_scores}) {
    Editor editor(graph);
    if (step(editor)) {
      editor.finish();
      graph = simplify(std::move(graph));
    }
  }
  return graph;
}

}  // namespace rabbet::passes
