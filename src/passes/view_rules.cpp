// Rules that write chains of views in one way, so that equal values merge.
#include <algorithm>

#include "ir/layout.h"
#include "ir/segments.h"
#include "ir/view_chain.h"
#include "passes/rules.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

// A slice sinks through a chain of slice updates by recursion, and leaves dead nodes at each level.
constexpr int deepest_sinking = 32;

// A view of kind `Outer` of a view of kind `Inner` of `source`.
template <class Outer, class Inner>
struct TwoViews {
  Outer outer;
  Inner inner;
  ValueId source;
};

template <class Outer, class Inner = Outer>
std::optional<TwoViews<Outer, Inner>> match_views(const ir::Graph& graph, ValueId value) {
  const ir::Node& node = graph.producer(value);
  if (const auto* outer = node.as_view<Outer>()) {
    const ir::Node& below = graph.producer(node.operands[0]);
    if (const auto* inner = below.as_view<Inner>()) {
      return TwoViews<Outer, Inner>{*outer, *inner, below.operands[0]};
    }
  }
  return std::nullopt;
}

// The shape that `source` takes when its expansion to `expanded` is reshaped, unless the reshape
// mixes axes that repeat with axes that do not.
std::optional<Shape> reshaped_source(const Shape& source, const Shape& expanded,
                                     const ir::Reshape& reshape) {
  const auto repeated = ir::apply_view(ir::contiguous_layout(source), {ir::Expand{expanded}});
  std::optional<ir::Layout> layout = ir::apply_view(*repeated, {reshape});
  if (!layout) {
    return std::nullopt;
  }
  for (std::size_t axis = 0; axis < layout->shape.size(); ++axis) {
    if (layout->strides[axis] == 0) {
      layout->shape[axis] = 1;
    }
  }
  return layout->shape;
}

// For a view of an expand: the same view of what is expanded.
Rewritten view_before_expand(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  if (const auto views = match_views<ir::Permute, ir::Expand>(graph, value)) {
    return editor.permute(views->source, views->outer.axes);
  }
  if (const auto views = match_views<ir::Slice, ir::Expand>(graph, value)) {
    const bool repeats = graph.shape(views->source)[views->outer.axis] == 1;
    return repeats ? views->source : editor.add(ir::View{views->outer}, {views->source});
  }
  if (const auto views = match_views<ir::Reshape, ir::Expand>(graph, value)) {
    if (auto shape =
            reshaped_source(graph.shape(views->source), views->inner.shape, views->outer)) {
      return editor.reshape(views->source, std::move(*shape));
    }
  }
  return std::nullopt;
}

struct SliceOf {
  ir::Slice slice;
  ValueId source;
};

// The same elements as a slice of one piece, if the source is a concatenation and one holds them.
std::optional<SliceOf> within_one_piece(const ir::Graph& graph, const SliceOf& outer) {
  const ir::Node& whole = graph.producer(outer.source);
  const auto* concat = whole.as<ir::Concat>();
  if (concat == nullptr || concat->axis != outer.slice.axis) {
    return std::nullopt;
  }
  ir::Slice within = outer.slice;
  for (ValueId piece : whole.operands) {
    const Size& extent = graph.shape(piece)[within.axis];
    if (within.start < extent) {
      const Size last = within.start + (within.extent - 1) * within.step;
      return last < extent ? std::optional(SliceOf{within, piece}) : std::nullopt;
    }
    within.start = within.start - extent;
  }
  return std::nullopt;
}

}  // namespace

Rewritten identity_view(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const bool keeps_order =
      node.as_view<ir::Reshape>() || node.as_view<ir::Expand>() || node.as_view<ir::Slice>();
  if (!keeps_order || graph.shape(value) != graph.shape(node.operands[0])) {
    return std::nullopt;
  }
  return node.operands[0];
}

Rewritten reshape_of_reshape(Editor& editor, ValueId value) {
  auto views = match_views<ir::Reshape>(editor.graph(), value);
  if (!views) {
    return std::nullopt;
  }
  return editor.reshape(views->source, std::move(views->outer.shape));
}

Rewritten permute_of_permute(Editor& editor, ValueId value) {
  auto views = match_views<ir::Permute>(editor.graph(), value);
  if (!views) {
    return std::nullopt;
  }
  for (int& axis : views->outer.axes) {
    axis = views->inner.axes[axis];
  }
  return editor.permute(views->source, std::move(views->outer.axes));
}

Rewritten permute_of_unit_axes(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  const auto* permute = node.as_view<ir::Permute>();
  if (permute == nullptr) {
    return std::nullopt;
  }
  std::vector<int> moved = permute->axes;
  std::erase_if(moved, [&](int axis) { return graph.shape(node.operands[0])[axis] == 1; });
  if (!std::is_sorted(moved.begin(), moved.end())) {
    return std::nullopt;
  }
  return editor.reshape(node.operands[0], graph.shape(value));
}

Rewritten expand_of_expand(Editor& editor, ValueId value) {
  auto views = match_views<ir::Expand>(editor.graph(), value);
  if (!views) {
    return std::nullopt;
  }
  return editor.expand(views->source, std::move(views->outer.shape));
}

Rewritten slice_of_slice(Editor& editor, ValueId value) {
  const auto views = match_views<ir::Slice>(editor.graph(), value);
  if (!views || views->outer.axis != views->inner.axis) {
    return std::nullopt;
  }
  const auto& [outer, inner, source] = *views;
  // A slice of one element may have any step, even one that would overflow here.
  const Size step = outer.extent == 1 ? Size(1) : outer.step * inner.step;
  const ir::Slice both{outer.axis, inner.start + outer.start * inner.step, outer.extent, step};
  return editor.add(ir::View{both}, {source});
}

Rewritten view_of_expand(Editor& editor, ValueId value) {
  const Rewritten source = view_before_expand(editor, value);
  if (!source) {
    return std::nullopt;
  }
  return editor.expand(*source, editor.graph().shape(value));
}

Rewritten slice_of_concat(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const auto* slice = graph.producer(value).as_view<ir::Slice>();
  if (slice == nullptr || editor.rules_in_progress() > deepest_sinking) {
    return std::nullopt;
  }
  const ValueId whole = graph.producer(value).operands[0];
  SliceOf inner{*slice, whole};
  while (std::optional<SliceOf> piece = within_one_piece(graph, inner)) {
    inner = *std::move(piece);
  }
  if (inner.source == whole) {
    return std::nullopt;
  }
  return editor.add(ir::View{inner.slice}, {inner.source});
}

// The batch joins the rows, so that the right matrix is read once and tiles are full.
Rewritten product_with_one_right_matrix(Editor& editor, ValueId value) {
  const ir::Graph& graph = editor.graph();
  const ir::Node& node = graph.producer(value);
  if (!ir::is_plain_product(node) || node.as<ir::Contract>()->scaled) {
    return std::nullopt;
  }
  const ir::Operation product = node.operation;
  const ValueId left = node.operands[0];
  const ValueId right = node.operands[1];
  const ir::Node& expansion = graph.producer(right);
  if (!expansion.as_view<ir::Expand>() || graph.shape(right)[0] == 1 ||
      graph.shape(expansion.operands[0])[0] != 1) {
    return std::nullopt;
  }
  const ir::Type result = graph.type(value);
  const Size k = graph.shape(left)[2];
  const ValueId rows = editor.reshape(left, {1, result.shape[0] * result.shape[1], k});
  if (ir::needs_copy(graph, rows) && !ir::needs_copy(graph, left)) {
    return std::nullopt;
  }
  const ValueId matrix = editor.slice(right, 0, 0, 1);
  return editor.reshape(editor.add(product, {rows, matrix}), result.shape);
}

}  // namespace rabbet::passes
