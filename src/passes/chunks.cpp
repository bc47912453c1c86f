#include "passes/chunks.h"

#include <algorithm>
#include <vector>

#include "ir/products.h"
#include "ir/view_chain.h"
#include "support/contains.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

// Beyond this a value is sliced as it is, which is right but may store all of it.
constexpr int deepest_search = 200;

// The axis of `to` that is the `axis` of `from`, if a reshape between them leaves that axis whole.
std::optional<int> reshaped_axis(const Shape& from, const Shape& to, int axis) {
  const auto inner = [](const Shape& shape, int after) {
    return element_count(Shape(shape.begin() + after + 1, shape.end()));
  };
  for (int candidate = static_cast<int>(to.size()); candidate-- > 0;) {
    if (inner(to, candidate) == inner(from, axis) && to[candidate] == from[axis]) {
      return candidate;
    }
  }
  return std::nullopt;
}

Shape leading(const Shape& shape) {
  return {shape.begin(), shape.end() - 1};
}

class RowSlicer {
 public:
  RowSlicer(Editor& editor, ValueId product, const Chunk& chunk)
      : editor_(editor), graph_(editor.graph()), product_(product), chunk_(chunk) {}

  // `views` are those that rearrange and drop rows on the way from the value to the chunked one.
  ValueId rows(ValueId value, const std::vector<ValueId>& views, int depth) {
    const auto known = rows_.find({value, views});
    if (known != rows_.end()) {
      return known->second;
    }
    const ValueId chunk = depth < deepest_search && value >= first_of_interest(value)
                              ? compute(value, views, depth + 1)
                              : cut(value, views);
    return rows_[{value, views}] = chunk;
  }

 private:
  // A narrow value from before the product is computed once for all chunks.
  ValueId first_of_interest(ValueId value) const {
    return graph_.shape(value).back() == 1 ? product_ : 0;
  }

  ValueId compute(ValueId value, std::vector<ValueId> views, int depth) {
    const ir::Node node = graph_.producer(value);
    if (node.operands.empty() || graph_.shape(node.operands[0]).empty()) {
      return cut(value, views);
    }
    const Shape shape = graph_.shape(value);
    const Shape operand = graph_.shape(node.operands[0]);
    const int last = static_cast<int>(operand.size()) - 1;
    const auto* reduce = node.as<ir::Reduce>();
    if (node.as<ir::Store>() != nullptr && value > product_) {
      return rows(node.operands[0], views, depth);
    }
    if (value == product_) {
      const ValueId left = cut(node.operands[0], views);
      const ValueId batch = editor_.reshape(left, {1, chunk_.extent, operand.back()});
      editor_.take_origin_of(value);
      const ValueId product = editor_.add(node.operation, {batch, node.operands[1]});
      return editor_.reshape(product, {chunk_.extent, shape.back()});
    }
    if ((node.as_view<ir::Reshape>() != nullptr && shape.back() == operand.back()) ||
        (node.as_view<ir::Slice>() != nullptr && node.as_view<ir::Slice>()->axis != last)) {
      views.insert(views.begin(), value);
      return rows(node.operands[0], views, depth);
    }
    if (node.as_view<ir::Expand>() != nullptr && leading(shape) == leading(operand)) {
      return editor_.expand(rows(node.operands[0], views, depth), {chunk_.extent, shape.back()});
    }
    const bool reduces_rows =
        reduce != nullptr && reduce->block == 0 && reduce->axes == std::vector{last};
    if (node.as<ir::Map>() == nullptr && !reduces_rows) {
      return cut(value, views);
    }
    std::vector<ValueId> operands;
    for (const ValueId source : node.operands) {
      operands.push_back(rows(source, views, depth));
    }
    editor_.take_origin_of(value);
    return editor_.add(reduces_rows ? ir::Reduce{reduce->kind, {1}} : node.operation, operands);
  }

  // The chunk as a view of the whole value, whose rows may have another length than the views'.
  ValueId cut(ValueId value, const std::vector<ValueId>& views) {
    const Size length = graph_.shape(value).back();
    for (const ValueId view : views) {
      Shape shape = graph_.shape(view);
      shape.back() = length;
      const bool reshapes = graph_.producer(view).as_view<ir::Reshape>() != nullptr;
      value = reshapes ? editor_.reshape(value, shape)
                       : editor_.add(graph_.producer(view).operation, {value});
    }
    const Size count = element_count(leading(graph_.shape(value)));
    return editor_.slice(editor_.reshape(value, {count, length}), 0, chunk_.start, chunk_.extent);
  }

  Editor& editor_;
  const ir::Graph& graph_;
  ValueId product_;
  Chunk chunk_;
  std::map<std::pair<ValueId, std::vector<ValueId>>, ValueId> rows_;
};

}  // namespace

std::optional<int> axis_after(const ir::Graph& graph, const ir::Node& node, int axis) {
  if (const auto* reshape = node.as_view<ir::Reshape>()) {
    return reshaped_axis(graph.shape(node.operands[0]), reshape->shape, axis);
  }
  if (const auto* permute = node.as_view<ir::Permute>()) {
    return static_cast<int>(std::ranges::find(permute->axes, axis) - permute->axes.begin());
  }
  const auto* slice = node.as_view<ir::Slice>();
  const auto* concat = node.as<ir::Concat>();
  const bool keeps = node.as<ir::Map>() != nullptr || (slice != nullptr && slice->axis != axis) ||
                     (concat != nullptr && concat->axis != axis);
  return keeps ? std::optional(axis) : std::nullopt;
}

ValueId rows_of(Editor& editor, ValueId value, ValueId product, const Chunk& chunk) {
  return RowSlicer(editor, product, chunk).rows(value, {}, 0);
}

// Nothing for an operand that is needed whole.
std::optional<int> ColumnSlicer::operand_axis(const ir::Node& node, std::size_t operand,
                                              int axis) const {
  const ir::Graph& graph = editor_.graph();
  if (node.as<ir::Contract>() != nullptr) {
    return node.operands.size() == 2 && axis == static_cast<int>(operand) + 1 ? std::optional(axis)
                                                                              : std::nullopt;
  }
  if (const auto* reduce = node.as<ir::Reduce>()) {
    return contains(reduce->axes, axis) ? std::nullopt : std::optional(axis);
  }
  if (const auto* reshape = node.as_view<ir::Reshape>()) {
    return reshaped_axis(reshape->shape, graph.shape(node.operands[operand]), axis);
  }
  const auto* permute = node.as_view<ir::Permute>();
  return permute != nullptr ? permute->axes[axis] : axis_after(graph, node, axis);
}

ValueId ColumnSlicer::slice(ValueId value, int axis, int depth) {
  if (const auto known = slices_.find({value, axis}); known != slices_.end()) {
    return known->second;
  }
  ir::Node node = editor_.graph().producer(value);
  // Another product from before is shared by all chunks.
  const bool may_enter =
      depth < deepest_search && (value >= product_ || node.as<ir::Contract>() == nullptr);
  bool has_entered = false;
  const ir::Node whole = node;
  for (std::size_t i = 0; i < node.operands.size() && may_enter; ++i) {
    if (const std::optional<int> own = operand_axis(whole, i, axis)) {
      node.operands[i] = slice(node.operands[i], *own, depth + 1);
      has_entered = true;
    }
    // If the chunks shared a node for their padding, all of it would be written with the first.
    if (node.as<ir::Concat>() != nullptr && ir::constant_of(editor_.graph(), node.operands[i])) {
      const ir::Reshape same{editor_.graph().shape(node.operands[i])};
      node.operands[i] = editor_.add_verbatim(ir::View{same}, {node.operands[i]})[0];
    }
  }
  if (node.as_view<ir::Reshape>() != nullptr) {
    Shape shape = editor_.graph().shape(value);
    shape[axis] = chunk_.extent;
    node.operation = ir::View{ir::Reshape{shape}};
  }
  editor_.take_origin_of(value);
  return slices_[{value, axis}] = has_entered
                                      ? editor_.add(node.operation, node.operands)
                                      : editor_.slice(value, axis, chunk_.start, chunk_.extent);
}

ValueId ColumnSlicer::term(ValueId later_product) {
  const ir::Node node = editor_.graph().producer(later_product);
  const ValueId left = slice(node.operands[0], 2);
  const ValueId right = slice(node.operands[1], 1);
  editor_.take_origin_of(later_product);
  return editor_.add(ir::Contract{{ir::accumulator_type(editor_.graph().dtype(left))}},
                     {left, right});
}

}  // namespace rabbet::passes
