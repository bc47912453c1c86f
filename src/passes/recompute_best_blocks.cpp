#include "passes/recompute_best_blocks.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "ir/applies.h"
#include "ir/layout.h"
#include "ir/scalar_operations.h"
#include "ir/view_chain.h"
#include "passes/editor.h"
#include "passes/rows.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

constexpr std::size_t most_values = 200;  // between the product and its readers

bool keeps_elements(const ir::Node& node) {
  return node.as<ir::Map>() != nullptr || node.as_view<ir::Reshape>() != nullptr ||
         node.as_view<ir::Permute>() != nullptr;
}

// The values that follow from a product element by element, and the two nodes that read them.
struct Scores {
  std::set<ValueId> values;
  ir::NodeId gather = -1, blocks = -1;  // the latter reduces them, or pads them for that
};

std::optional<Scores> find_scores(const ir::Graph& graph, ValueId product,
                                  const std::vector<std::vector<ir::NodeId>>& users) {
  Scores scores{{product}};
  for (auto value = scores.values.begin(); value != scores.values.end(); ++value) {
    for (const ir::NodeId user : users[*value]) {
      const ir::Node& node = graph.node(user);
      const bool is_gathered = node.as<ir::Gather>() != nullptr && node.operands.size() == 2 &&
                               node.operands[0] == *value;
      ir::NodeId& reader = is_gathered ? scores.gather : scores.blocks;
      if (keeps_elements(node) && scores.values.size() < most_values) {
        scores.values.insert(node.results[0]);
      } else if (reader < 0) {
        reader = user;
      } else {
        return std::nullopt;
      }
    }
  }
  return scores.gather >= 0 && scores.blocks >= 0 ? std::optional(scores) : std::nullopt;
}

// The axis of a gather that takes elements along it, and follows the others in their order.
std::optional<int> gathered_axis(const ir::Graph& graph, const ir::Node& node) {
  const std::vector<int>& follows = node.as<ir::Gather>()->follows;
  const auto axis =
      static_cast<int>(std::ranges::find(follows, ir::indexed_axis) - follows.begin());
  const Shape& result = graph.shape(node.results[0]);
  std::vector<int> in_order(follows.size());
  std::iota(in_order.begin(), in_order.end(), 0);
  in_order[axis] = ir::indexed_axis;
  const bool fits = follows == in_order && result.size() == follows.size() &&
                    result == with_extent(graph.shape(node.operands[0]), axis, result[axis]);
  return fits ? std::optional(axis) : std::nullopt;
}

// Whether the indices come from sorting something that was made of the `source` node.
bool is_sorted_from(const ir::Graph& graph, ValueId indices, ir::NodeId source) {
  std::vector<bool> is_needed(indices + 1);
  is_needed[indices] = true;
  bool is_sorted = false;
  const ValueId first = graph.node(source).results[0];
  for (ValueId value = indices; value > first; --value) {
    if (is_needed[value]) {
      is_sorted |= graph.producer(value).as<ir::Argsort>() != nullptr;
      for (const ValueId operand : graph.producer(value).operands) {
        is_needed[operand] = true;
      }
    }
  }
  return is_sorted && first <= indices && is_needed[first];
}

class Recomputer {
 public:
  Recomputer(Editor& editor, const Scores& scores)
      : editor_(editor), graph_(editor.graph()), scores_(scores) {}

  // The elements at `indices` along the rows, unless a view on the way mixes those.
  std::optional<ValueId> at(Rows rows, ValueId indices) {
    const std::pair key(rows, indices);
    if (!known_.contains(key)) {
      known_[key] = compute(rows, indices);
    }
    return known_[key];
  }

 private:
  std::optional<ValueId> compute(Rows rows, ValueId indices) {
    ir::Node node = graph_.producer(rows.value);
    const Shape shape = graph_.shape(indices);
    if (!scores_.values.contains(rows.value)) {
      std::vector<int> follows(shape.size());
      std::iota(follows.begin(), follows.end(), 0);
      follows[rows.axis] = ir::indexed_axis;
      return editor_.add(ir::Gather{std::move(follows)}, {rows.value, indices});
    }
    if (node.as<ir::Contract>() != nullptr) {
      return rows.axis == 0 ? std::nullopt : std::optional(dot_products(node, rows.axis, indices));
    }
    if (node.as<ir::Map>() != nullptr) {
      for (ValueId& operand : node.operands) {
        const std::optional<ValueId> taken = at({operand, rows.axis}, indices);
        if (!taken) {
          return std::nullopt;
        }
        operand = *taken;
      }
      return editor_.add(std::move(node.operation), std::move(node.operands));
    }
    const std::optional<Rows> below = rows_under_view(graph_, rows);
    if (!below) {
      return std::nullopt;
    }
    const auto* permute = node.as_view<ir::Permute>();
    const Shape wanted = with_extent(graph_.shape(below->value), below->axis, shape[rows.axis]);
    const std::optional<ValueId> taken =
        at(*below, permute != nullptr
                       ? editor_.permute(indices, ir::inverse_permutation(permute->axes))
                       : editor_.reshape(indices, wanted));
    if (!taken) {
      return std::nullopt;
    }
    return permute != nullptr ? editor_.permute(*taken, permute->axes)
                              : editor_.reshape(*taken, shape);
  }

  // Each is a sum over the last axis of [batch, rows, columns, K].
  ValueId dot_products(const ir::Node& product, int axis, ValueId indices) {
    const Shape shape = graph_.shape(indices);
    Shape space = shape;
    space.push_back(graph_.shape(product.operands[0])[2]);
    const auto spread = [&](ValueId value, int new_axis) {
      return editor_.expand(editor_.reshape(value, with_extent(space, new_axis, 1)), space);
    };
    const ValueId lines[] = {product.operands[0], editor_.permute(product.operands[1], {0, 2, 1})};
    const ValueId gathered =
        editor_.add(ir::Gather{{0, ir::indexed_axis, 3}}, {lines[axis - 1], spread(indices, 3)});
    const ValueId terms =
        editor_.map(MapOp::mul, DType::f32,
                    {editor_.map(MapOp::convert, DType::f32, {gathered}),
                     editor_.map(MapOp::convert, DType::f32, {spread(lines[2 - axis], axis)})});
    const ValueId sums = editor_.add(ir::Reduce{ReduceKind::sum, {3}}, {terms});
    const DType dtype = product.as<ir::Contract>()->dtypes.front();
    return editor_.map(MapOp::convert, dtype, {editor_.reshape(sums, shape)});
  }

  Editor& editor_;
  const ir::Graph& graph_;
  const Scores& scores_;
  std::map<std::pair<Rows, ValueId>, std::optional<ValueId>> known_;
};

// Whether the filler changes no maximum, or no minimum.
bool is_neutral(const ir::Constant& filler, ReduceKind kind) {
  if (kind != ReduceKind::max && kind != ReduceKind::min) {
    return false;
  }
  const bool is_max = kind == ReduceKind::max;
  if (const auto* whole = std::get_if<Size>(&filler.value)) {
    const auto [least, greatest] = ir::integer_range(filler.dtype);
    return *whole == (is_max ? least : greatest);
  }
  const double infinity = std::numeric_limits<double>::infinity();
  const auto* number = std::get_if<double>(&filler.value);
  return number != nullptr && *number == (is_max ? -infinity : infinity);
}

// A row that was padded to whole blocks is reduced as it is, with a short last block.
void reduce_without_padding(Editor& editor, ir::NodeId padding,
                            const std::vector<std::vector<ir::NodeId>>& users) {
  const ir::Graph& graph = editor.graph();
  const ir::Node padded = graph.node(padding);
  const auto only_user = [&](const ir::Node& node) {
    const std::vector<ir::NodeId>& all = users[node.results[0]];
    return all.size() == 1 ? graph.node(all.front()) : padded;
  };
  const ir::Node blocks = only_user(padded);
  const ir::Node reader = only_user(blocks);
  const bool is_widened =
      ir::applies(reader, MapOp::convert) && graph.dtype(reader.results[0]) == DType::f32;
  const ir::Node best = is_widened ? only_user(reader) : reader;
  const auto* concat = padded.as<ir::Concat>();
  const auto* reduce = best.as<ir::Reduce>();
  if (concat == nullptr || padded.operands.size() != 2 || reduce == nullptr ||
      blocks.as_view<ir::Reshape>() == nullptr || reduce->block != 0) {
    return;
  }
  const ir::Constant* filler = ir::constant_of(graph, padded.operands[1]);
  const Shape whole = graph.shape(padded.results[0]);
  const Shape cut = graph.shape(blocks.results[0]);
  const int last = static_cast<int>(whole.size()) - 1;
  if (filler != nullptr && is_neutral(*filler, reduce->kind) && concat->axis == last &&
      reduce->axes == std::vector{last + 1} && std::ssize(cut) == last + 2 &&
      cut[last] * cut.back() == whole.back() &&
      graph.shape(padded.operands[1]).back() < cut.back()) {
    const Shape shape = graph.shape(best.results[0]);
    const ir::Reduce in_blocks{reduce->kind, {last}, cut.back().value()};
    const ValueId row = is_widened ? editor.map(MapOp::convert, DType::f32, {padded.operands[0]})
                                   : padded.operands[0];
    editor.replace(best.results[0], editor.reshape(editor.add(in_blocks, {row}), shape));
  }
}

bool is_plain_product(const ir::Graph& graph, const ir::Node& node) {
  return node.as<ir::Contract>() != nullptr && node.operands.size() == 2 &&
         is_float(graph.dtype(node.operands[0])) &&
         compute_type(graph.dtype(node.operands[0])) == DType::f32;
}

}  // namespace

ir::Graph recompute_best_blocks(ir::Graph graph) {
  const auto sorts = [](const ir::Node& node) { return node.as<ir::Argsort>() != nullptr; };
  if (std::ranges::none_of(graph.nodes(), sorts)) {
    return graph;
  }
  const std::vector<std::vector<ir::NodeId>> users = ir::users_of_values(graph);
  const int old_value_count = graph.value_count();
  Editor editor(graph);
  for (ValueId product = 0; product < old_value_count; ++product) {
    const std::optional<Scores> scores = is_plain_product(graph, graph.producer(product))
                                             ? find_scores(graph, product, users)
                                             : std::nullopt;
    if (!scores) {
      continue;
    }
    const ir::Node& gather = graph.node(scores->gather);
    const ValueId gathered = gather.results[0];
    const ir::Node& blocks = graph.node(scores->blocks);
    const std::optional<int> axis = gathered_axis(graph, gather);
    // The operands' lines are read again in the place of all the scores.
    const Size reread =
        element_count(graph.shape(gathered)) * graph.shape(graph.producer(product).operands[0])[2];
    if (!axis || (blocks.as<ir::Reduce>() == nullptr && blocks.as<ir::Concat>() == nullptr) ||
        reread > element_count(graph.shape(product)) * 2 ||
        !is_sorted_from(graph, gather.operands[1], scores->blocks)) {
      continue;
    }
    editor.take_origin_of(gathered);
    if (const auto taken =
            Recomputer(editor, *scores).at({gather.operands[0], *axis}, gather.operands[1])) {
      editor.replace(gathered, *taken);
      reduce_without_padding(editor, scores->blocks, users);
    }
  }
  if (graph.value_count() > old_value_count) {
    editor.finish();
  }
  return graph;
}

}  // namespace rabbet::passes
