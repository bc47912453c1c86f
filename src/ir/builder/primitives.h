// The builder's members that come down to one primitive with views around it.
#pragma once

#include <algorithm>
#include <utility>

#include "ir/always_equal.h"
#include "ir/builder/arguments.h"
#include "ir/builder/handles.h"
#include "ir/inference.h"
#include "ir/products.h"
#include "ir/scalar_operations.h"

namespace rabbet {

template <class V>
DType BasicBuilder<V>::dtype(V x) const {
  return graph_->dtype(ir::Handles::id(*this, x));
}

template <class V>
Shape BasicBuilder<V>::shape(V x) const {
  return graph_->shape(ir::Handles::id(*this, x));
}

template <class V>
int BasicBuilder<V>::rank(V x) const {
  return static_cast<int>(graph_->shape(ir::Handles::id(*this, x)).size());
}

template <class V>
Size BasicBuilder<V>::extent(V x, int axis) const {
  return shape(x)[ir::resolve_axis("extent", axis, rank(x))];
}

template <class V>
V BasicBuilder<V>::input(std::string name, TensorSpec tensor) {
  return ir::append(*this, ir::Input{std::move(name), ir::make_host_tensor(std::move(tensor))});
}

template <class V>
V BasicBuilder<V>::input(std::string name, DType dtype, Shape shape) {
  return input(std::move(name), TensorSpec{dtype, std::move(shape)});
}

template <class V>
V BasicBuilder<V>::constant(DType dtype, Scalar value, Shape shape) {
  const Size* size = std::get_if<Size>(&value);
  const DType held_as = size != nullptr && size->varies() ? DType::i64 : dtype;
  const V scalar = ir::append(*this, ir::make_constant(held_as, value));
  return expand(convert(scalar, dtype), std::move(shape));
}

template <class V>
V BasicBuilder<V>::constant_like(V x, Scalar value) {
  return constant(dtype(x), std::move(value), shape(x));
}

template <class V>
V BasicBuilder<V>::iota(Size extent) {
  return ir::append(*this, ir::Iota{std::move(extent)});
}

namespace ir {

template <class V>
std::vector<V> broadcast_all(BasicBuilder<V>& builder, std::string_view operation,
                             std::vector<V> operands) {
  Shape common;
  for (const V& operand : operands) {
    common = broadcast_shapes(operation, common, builder.shape(operand));
  }
  for (V& operand : operands) {
    operand = builder.expand(operand, broadcast_target(builder.shape(operand), common));
  }
  return operands;
}

}  // namespace ir

template <class V>
auto BasicBuilder<V>::broadcast(Values operands) -> Values {
  return ir::broadcast_all(*this, "broadcast", std::move(operands));
}

template <class V>
V BasicBuilder<V>::map(MapOp op, Values operands) {
  if (ir::changes_dtype(op)) {
    fail("{0}: needs a dtype, so call {0}(value, dtype) rather than map", name_of(op));
  }
  const DType result =
      operands.empty() ? DType::boolean : ir::result_dtype(op, dtype(operands.back()));
  return ir::append(*this, ir::Map{op, result},
                    ir::broadcast_all(*this, name_of(op), std::move(operands)));
}

template <class V>
V BasicBuilder<V>::cast(V x, DType dtype) {
  // A narrow float may still carry fp32 precision, which a cast to its own dtype rounds away.
  if (dtype == this->dtype(x) && dtype == compute_type(dtype)) {
    return x;
  }
  return ir::append(*this, ir::Map{MapOp::cast, dtype}, {x});
}

template <class V>
V BasicBuilder<V>::convert(V x, DType dtype) {
  return dtype == this->dtype(x) ? x : ir::append(*this, ir::Map{MapOp::convert, dtype}, {x});
}

template <class V>
V BasicBuilder<V>::widen(V x) {
  return convert(x, compute_type(dtype(x)));
}

template <class V>
V BasicBuilder<V>::reshape(V x, Shape shape) {
  shape = ir::resolve_reshape(this->shape(x), std::move(shape));
  if (ir::always_equal(shape, this->shape(x))) {
    return x;
  }
  return ir::append(*this, ir::View{ir::Reshape{std::move(shape)}}, {x});
}

template <class V>
V BasicBuilder<V>::permute(V x, Axes axes) {
  for (int& axis : axes) {
    axis = ir::resolve_axis("permute", axis, rank(x));
  }
  if (axes == ir::axis_range(0, rank(x))) {
    return x;
  }
  return ir::append(*this, ir::View{ir::Permute{std::move(axes)}}, {x});
}

template <class V>
V BasicBuilder<V>::transpose(V x, int axis_a, int axis_b) {
  Axes axes = ir::axis_range(0, rank(x));
  const int a = ir::resolve_axis("transpose", axis_a, axes.size());
  const int b = ir::resolve_axis("transpose", axis_b, axes.size());
  std::swap(axes[a], axes[b]);
  return permute(x, std::move(axes));
}

template <class V>
V BasicBuilder<V>::expand(V x, Shape shape) {
  Shape from = this->shape(x);
  if (shape.size() < from.size()) {
    fail("expand: {} has more axes than {}", ir::to_string(from), ir::to_string(shape));
  }
  from.insert(from.begin(), shape.size() - from.size(), Size(1));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (ir::is_always(shape[axis], -1)) {
      shape[axis] = from[axis];
    }
  }
  x = reshape(x, from);
  if (ir::always_equal(from, shape)) {
    return x;
  }
  return ir::append(*this, ir::View{ir::Expand{std::move(shape)}}, {x});
}

template <class V>
V BasicBuilder<V>::slice(V x, int axis, Size start, Size extent, Size step) {
  axis = ir::resolve_axis("slice", axis, rank(x));
  if (ir::is_always(start, 0) && ir::is_always(step, 1) &&
      ir::always_equal(extent, this->extent(x, axis))) {
    return x;
  }
  const ir::Slice slice{axis, std::move(start), std::move(extent), std::move(step)};
  return ir::append(*this, ir::View{slice}, {x});
}

template <class V>
V BasicBuilder<V>::squeeze(V x, int axis) {
  axis = ir::resolve_axis("squeeze", axis, rank(x));
  if (extent(x, axis) != 1) {
    fail("squeeze: axis {} of {} does not have extent 1", axis, ir::to_string(shape(x)));
  }
  return ir::append(*this, ir::View{ir::Reshape{ir::without_axes(shape(x), {axis})}}, {x});
}

template <class V>
V BasicBuilder<V>::unsqueeze(V x, int axis) {
  Shape result = shape(x);
  result.insert(result.begin() + ir::resolve_axis("unsqueeze", axis, result.size() + 1), Size(1));
  return reshape(x, std::move(result));
}

template <class V>
V BasicBuilder<V>::as_strided(V base, Shape shape, Strides strides, Size offset) {
  const ir::AsStrided view{std::move(shape), std::move(strides), std::move(offset)};
  return ir::append(*this, ir::View{view}, {base});
}

template <class V>
V BasicBuilder<V>::store(V x, Strides strides) {
  if (strides.empty()) {
    strides = contiguous_strides(shape(x));
  }
  return ir::append(*this, ir::Store{std::move(strides)}, {x});
}

template <class V>
V BasicBuilder<V>::concat(Values pieces, int axis) {
  if (pieces.empty()) {
    fail("concat: there are no pieces");
  }
  axis = ir::resolve_axis("concat", axis, rank(pieces.front()));
  return pieces.size() == 1 ? pieces.front() : ir::append(*this, ir::Concat{axis}, pieces);
}

template <class V>
V BasicBuilder<V>::reduce(ReduceKind kind, V x, Axes axes, bool keep_axes) {
  axes = ir::resolve_axes(name_of(kind), std::move(axes), rank(x));
  if (axes.empty()) {
    return gives_index(kind) ? constant(DType::i64, 0, shape(x)) : x;
  }
  const V kept = ir::append(*this, ir::Reduce{kind, axes}, {x});
  return keep_axes ? kept : reshape(kept, ir::without_axes(shape(x), axes));
}

template <class V>
V BasicBuilder<V>::sum(V x, Axes axes, bool keep_axes) {
  return reduce(ReduceKind::sum, x, std::move(axes), keep_axes);
}

template <class V>
V BasicBuilder<V>::scan(ScanKind kind, V x, int axis) {
  return ir::append(*this, ir::Scan{kind, ir::resolve_axis(name_of(kind), axis, rank(x))}, {x});
}

template <class V>
V BasicBuilder<V>::argsort(V x, int axis, bool descending) {
  const ir::Argsort sort{ir::resolve_axis("argsort", axis, rank(x)), descending};
  return ir::append(*this, sort, {x});
}

template <class V>
V BasicBuilder<V>::contract(V left, V right, std::optional<DType> result) {
  const DType usual = ir::default_product_type(dtype(left));
  return ir::append(*this, ir::Contract{{result.value_or(usual)}}, {left, right});
}

template <class V>
V BasicBuilder<V>::contract_fp8(V left, V right, bool fast_accumulation, Values scales) {
  if (!ir::is_fp8(dtype(left))) {
    fail("contract_fp8: the left operand is {}", name_of(dtype(left)));
  }
  Values operands{left, right};
  operands.insert(operands.end(), scales.begin(), scales.end());
  return ir::append(*this, ir::Contract{{DType::f32}, fast_accumulation, !scales.empty()},
                    operands);
}

template <class V>
V BasicBuilder<V>::windows(V image, Windows how) {
  return ir::append(*this, how, Values{image});
}

template <class V>
V BasicBuilder<V>::gather(V base, Axes follows, Values indices) {
  Values operands = ir::broadcast_all(*this, "gather", std::move(indices));
  operands.insert(operands.begin(), base);
  return ir::append(*this, ir::Gather{std::move(follows)}, operands);
}

namespace ir {

template <class V>
V append_scatter(BasicBuilder<V>& builder, Scatter scatter, V base, V source,
                 const std::vector<V>& indices) {
  std::vector<V> operands{base, source};
  for (const V& index : indices) {
    operands.push_back(
        builder.expand(index, broadcast_target(builder.shape(index), builder.shape(source))));
  }
  return append(builder, std::move(scatter), operands);
}

}  // namespace ir

template <class V>
V BasicBuilder<V>::scatter(V base, V source, Axes follows, Values indices, bool accumulate) {
  return ir::append_scatter(*this, {std::move(follows), accumulate}, base, source, indices);
}

template <class V>
V BasicBuilder<V>::scatter_reduce(ReduceKind kind, V base, V source, Axes follows, Values indices) {
  return ir::append_scatter(*this, {std::move(follows), true, kind}, base, source, indices);
}

template <class V>
auto BasicBuilder<V>::call(CallSpec spec, Values operands) -> Values {
  ir::Call call{
      std::move(spec.name), spec.id,      std::move(spec.operand_strides), {},
      spec.ordered,         spec.aliases, std::move(spec.reason),          spec.control_flow};
  call.operand_strides.resize(std::max(call.operand_strides.size(), operands.size()));
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (call.operand_strides[i].empty()) {
      call.operand_strides[i] = contiguous_strides(shape(operands[i]));
    }
  }
  for (TensorSpec& result : spec.results) {
    call.results.push_back(ir::make_host_tensor(std::move(result)));
  }
  return ir::Handles::append_node(*this, std::move(call), operands);
}

}  // namespace rabbet
