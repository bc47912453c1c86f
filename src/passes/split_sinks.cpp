#include "passes/split_sinks.h"

#include <algorithm>
#include <map>
#include <vector>

#include "ir/segments.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

// What pointwise work takes a value through on its way to a product's left operand, from the end.
enum class Way { none, product, slice, exponential };

int last_axis(const ir::Graph& graph, ValueId value) {
  return static_cast<int>(graph.shape(value).size()) - 1;
}

std::vector<Way> ways_to_products(const ir::Graph& graph) {
  std::vector<Way> ways(graph.value_count());
  const auto reach = [&](ValueId value, Way way) { ways[value] = std::max(ways[value], way); };
  for (ValueId value = graph.value_count(); value-- > 0;) {
    const ir::Node& node = graph.producer(value);
    const auto* slice = node.as_view<ir::Slice>();
    const Way way = ways[value];
    if (ir::is_plain_product(node) ||
        (way == Way::product && node.as_view<ir::Reshape>() != nullptr)) {
      reach(node.operands[0], Way::product);
    } else if (way == Way::product && slice != nullptr && slice->axis == last_axis(graph, value)) {
      reach(node.operands[0], Way::slice);
    } else if (const auto* map = node.as<ir::Map>()) {
      for (const ValueId operand : node.operands) {
        reach(operand, way == Way::slice && map->op == MapOp::exp ? Way::exponential : way);
      }
    }
  }
  return ways;
}

class RowSplitter {
 public:
  explicit RowSplitter(Editor& editor) : editor_(editor), graph_(editor.graph()) {}

  bool run() {
    const std::vector<Way> ways = ways_to_products(graph_);
    for (ValueId value = 0; value < std::ssize(ways); ++value) {
      const ir::Node& node = graph_.producer(value);
      const auto* concat = node.as<ir::Concat>();
      if (concat != nullptr && ways[value] == Way::exponential && node.operands.size() == 2 &&
          concat->axis == last_axis(graph_, value)) {
        pieces_[value] = node.operands;
      } else {
        visit(value);
      }
    }
    return !pieces_.empty();
  }

 private:
  using Pieces = std::vector<ValueId>;

  void visit(ValueId value) {
    const std::vector<ValueId>& operands = graph_.producer(value).operands;
    const auto split =
        std::ranges::find_if(operands, [&](ValueId x) { return pieces_.contains(x); });
    if (split == operands.end()) {
      return;
    }
    const Pieces& pieces = pieces_.at(*split);
    const int axis = last_axis(graph_, *split);
    const ir::Node node = graph_.producer(value);
    editor_.take_origin_of(value);
    if (node.as<ir::Map>() != nullptr) {
      pieces_[value] = map_pieces(node, pieces, axis);
    } else if (const auto* reduce = node.as<ir::Reduce>()) {
      combine_totals(value, *reduce, pieces, axis);
    } else if (const auto* slice = node.as_view<ir::Slice>()) {
      take_piece(value, *slice, pieces, axis);
    }
  }

  Size extent_of(ValueId piece) const { return graph_.shape(piece).back(); }

  Pieces map_pieces(const ir::Node& node, const Pieces& like, int axis) {
    Pieces mapped;
    Size start = 0;
    for (std::size_t i = 0; i < like.size(); ++i) {
      const Size extent = extent_of(like[i]);
      std::vector<ValueId> operands;
      for (const ValueId operand : node.operands) {
        const auto known = pieces_.find(operand);
        const bool is_alike = known != pieces_.end() && extent_of(known->second[i]) == extent;
        operands.push_back(is_alike ? known->second[i]
                                    : editor_.slice(operand, axis, start, extent));
      }
      mapped.push_back(editor_.add(node.operation, operands));
      start = start + extent;
    }
    return mapped;
  }

  void combine_totals(ValueId total, const ir::Reduce& reduce, const Pieces& pieces, int axis) {
    const bool is_sum = reduce.kind == ReduceKind::sum;
    if ((is_sum || reduce.kind == ReduceKind::max) && reduce.block == 0 &&
        reduce.axes == std::vector{axis}) {
      const ValueId first = editor_.add(reduce, {pieces[0]});
      const ValueId second = editor_.add(reduce, {pieces[1]});
      editor_.replace(total, editor_.map(is_sum ? MapOp::add : MapOp::max, graph_.dtype(total),
                                         {first, second}));
    }
  }

  void take_piece(ValueId value, const ir::Slice& slice, const Pieces& pieces, int axis) {
    Size start = 0;
    for (const ValueId piece : pieces) {
      if (slice.axis == axis && slice.step == 1 && slice.start == start &&
          slice.extent == extent_of(piece)) {
        editor_.replace(value, piece);
      }
      start = start + extent_of(piece);
    }
  }

  Editor& editor_;
  const ir::Graph& graph_;
  std::map<ValueId, Pieces> pieces_;  // two for each value that is split
};

}  // namespace

bool split_sinks(Editor& editor) {
  return RowSplitter(editor).run();
}

}  // namespace rabbet::passes
