// Activations, norms and the like, each written once in terms of the primitives.
//
// The two-pass reductions keep the forms sum(exp(x - expand(c))) and sum(d * d) with
// d = x - expand(c), which the planner can cut into blocks. No call has two arguments that both add
// nodes, since the order of those nodes would depend on the C++ compiler.
#pragma once

#include <limits>
#include <numbers>
#include <utility>

#include "ir/builder/primitives.h"

namespace rabbet {
namespace ir {

template <class V>
V widen_float(BasicBuilder<V>& builder, std::string_view operation, V x) {
  if (!is_float(builder.dtype(x))) {
    fail("{}: the operand must be a float, but is {}", operation, name_of(builder.dtype(x)));
  }
  return builder.widen(x);
}

template <class V>
V map_with(BasicBuilder<V>& builder, MapOp op, V x, Scalar number) {
  return builder.map(op, {x, builder.constant_like(x, std::move(number))});
}

inline Size group_size(const Shape& shape, const std::vector<int>& axes) {
  Size count = 1;
  for (const int axis : axes) {
    count = count * shape[axis];
  }
  return count;
}

template <class V>
V drop_axes(BasicBuilder<V>& builder, V kept, const std::vector<int>& axes, bool keep_axes) {
  return keep_axes ? kept : builder.reshape(kept, without_axes(builder.shape(kept), axes));
}

// Whether a remainder with the dividend's sign needs the divisor added to take the divisor's.
template <class V>
V has_wrong_sign(BasicBuilder<V>& builder, V remainder, V divisor) {
  const V signs_differ = builder.map(MapOp::ne, {map_with(builder, MapOp::lt, remainder, 0),
                                                 map_with(builder, MapOp::lt, divisor, 0)});
  return builder.map(MapOp::bit_and, {signs_differ, map_with(builder, MapOp::ne, remainder, 0)});
}

// Normalises `centred` by its mean square over `axes`.
template <class V>
auto normalize(BasicBuilder<V>& builder, V centred, const std::vector<int>& axes,
               std::optional<V> weight, double epsilon) {
  const V mean_square = builder.mean(builder.mul(centred, centred), axes, true);
  const V rstd = builder.map(MapOp::rsqrt, {map_with(builder, MapOp::add, mean_square, epsilon)});
  V result = builder.mul(centred, rstd);
  if (weight) {
    result = builder.mul(result, builder.convert(*weight, builder.dtype(result)));
  }
  return std::pair{result, rstd};
}

inline std::vector<int> last_axes(std::string_view operation, int count, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  if (count < 1 || count > rank) {
    fail("{}: {} does not have {} last axes to normalise", operation, to_string(shape), count);
  }
  return axis_range(rank - count, rank);
}

}  // namespace ir

template <class V>
V BasicBuilder<V>::relu(V x) {
  return ir::map_with(*this, MapOp::max, x, 0);
}

template <class V>
V BasicBuilder<V>::silu(V x) {
  const V wide = ir::widen_float(*this, "silu", x);
  return convert(mul(wide, map(MapOp::sigmoid, {wide})), dtype(x));
}

template <class V>
V BasicBuilder<V>::gelu(V x, Gelu form) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const V wide = ir::widen_float(*this, "gelu", x);
  V curve;
  if (form == Gelu::erf) {
    curve = map(MapOp::erf, {ir::map_with(*this, MapOp::mul, wide, sqrt2 / 2)});
  } else {
    const V cube = mul(mul(wide, wide), wide);
    const V inner = add(wide, ir::map_with(*this, MapOp::mul, cube, 0.044715));
    curve = map(MapOp::tanh, {ir::map_with(*this, MapOp::mul, inner, sqrt2 * inv_sqrtpi)});
  }
  const V half = ir::map_with(*this, MapOp::mul, wide, 0.5);
  return convert(mul(half, ir::map_with(*this, MapOp::add, curve, 1)), dtype(x));
}

template <class V>
V BasicBuilder<V>::remainder(V a, V b) {
  const V divisor = widen(b);
  const V left_over = map(MapOp::rem, {widen(a), divisor});
  const V wrong = ir::has_wrong_sign(*this, left_over, divisor);
  return convert(select(wrong, add(left_over, divisor), left_over), dtype(a));
}

template <class V>
V BasicBuilder<V>::floor_divide(V a, V b) {
  const V dividend = widen(a);
  const V divisor = widen(b);
  const V quotient = div(dividend, divisor);
  const V left_over = map(MapOp::rem, {dividend, divisor});
  const V borrow = convert(ir::has_wrong_sign(*this, left_over, divisor), dtype(quotient));
  if (!is_float(dtype(a))) {
    return sub(quotient, borrow);
  }
  // Flooring the rounded quotient could be one too high. This is within rounding of an integer.
  const V near = sub(div(sub(dividend, left_over), divisor), borrow);
  const V below = map(MapOp::floor, {near});
  const V half = constant_like(near, 0.5);
  const V whole = add(below, convert(map(MapOp::lt, {half, sub(near, below)}), dtype(near)));
  const V signed_zero = ir::map_with(*this, MapOp::mul, quotient, 0);
  const V result = select(ir::map_with(*this, MapOp::eq, near, 0), signed_zero, whole);
  return convert(select(ir::map_with(*this, MapOp::eq, divisor, 0), quotient, result), dtype(a));
}

template <class V>
V BasicBuilder<V>::softmax(V x, int axis) {
  const Axes axes = ir::resolve_axes("softmax", {axis}, rank(x));
  const V wide = ir::widen_float(*this, "softmax", x);
  if (ir::is_always(element_count(shape(x)), 0)) {
    return x;
  }
  const V weights = map(MapOp::exp, {sub(wide, reduce(ReduceKind::max, wide, axes, true))});
  const V total = sum(weights, axes, true);
  return convert(mul(weights, div(constant_like(total, 1), total)), dtype(x));
}

template <class V>
V BasicBuilder<V>::log_softmax(V x, int axis) {
  const Axes axes = ir::resolve_axes("log_softmax", {axis}, rank(x));
  const V wide = ir::widen_float(*this, "log_softmax", x);
  if (ir::is_always(element_count(shape(x)), 0)) {
    return x;
  }
  const V shifted = sub(wide, reduce(ReduceKind::max, wide, axes, true));
  const V total = sum(map(MapOp::exp, {shifted}), axes, true);
  return convert(sub(shifted, map(MapOp::log, {total})), dtype(x));
}

template <class V>
V BasicBuilder<V>::logsumexp(V x, Axes axes, bool keep_axes) {
  axes = ir::resolve_axes("logsumexp", std::move(axes), rank(x));
  const V wide = ir::widen_float(*this, "logsumexp", x);
  if (ir::is_always(ir::group_size(shape(x), axes), 0)) {
    return map(MapOp::log, {sum(x, axes, keep_axes)});
  }
  const V largest = reduce(ReduceKind::max, wide, axes, true);
  const V infinite = ir::map_with(*this, MapOp::eq, map(MapOp::abs, {largest}),
                                  std::numeric_limits<double>::infinity());
  const V shift = select(infinite, constant_like(largest, 0), largest);
  const V total = sum(map(MapOp::exp, {sub(wide, shift)}), axes, true);
  const V result = convert(add(map(MapOp::log, {total}), shift), dtype(x));
  return ir::drop_axes(*this, result, axes, keep_axes);
}

template <class V>
V BasicBuilder<V>::mean(V x, Axes axes, bool keep_axes) {
  axes = ir::resolve_axes("mean", std::move(axes), rank(x));
  const V total = sum(ir::widen_float(*this, "mean", x), axes, true);
  const V result = ir::map_with(*this, MapOp::div, total, ir::group_size(shape(x), axes));
  return ir::drop_axes(*this, convert(result, dtype(x)), axes, keep_axes);
}

template <class V>
V BasicBuilder<V>::variance(V x, Axes axes, double correction, bool keep_axes) {
  axes = ir::resolve_axes("variance", std::move(axes), rank(x));
  const V wide = ir::widen_float(*this, "variance", x);
  const V deviation = sub(wide, mean(wide, axes, true));
  const V total = sum(mul(deviation, deviation), axes, true);
  const Size count = ir::group_size(shape(x), axes);
  const V freedom =
      count.varies()
          ? relu(ir::map_with(*this, MapOp::sub, constant(dtype(wide), count), correction))
          : constant(dtype(wide), std::max(static_cast<double>(count.value()) - correction, 0.0));
  return ir::drop_axes(*this, convert(div(total, freedom), dtype(x)), axes, keep_axes);
}

template <class V>
auto BasicBuilder<V>::layer_norm(V x, int axis_count, std::optional<V> weight,
                                 std::optional<V> bias, double epsilon) -> Normalized {
  const Axes axes = ir::last_axes("layer_norm", axis_count, shape(x));
  const V wide = ir::widen_float(*this, "layer_norm", x);
  const V centre = mean(wide, axes, true);
  auto [result, rstd] = ir::normalize(*this, sub(wide, centre), axes, weight, epsilon);
  if (bias) {
    result = add(result, convert(*bias, dtype(wide)));
  }
  return {convert(result, dtype(x)), centre, rstd};
}

template <class V>
auto BasicBuilder<V>::rms_norm(V x, int axis_count, std::optional<V> weight, double epsilon)
    -> Normalized {
  const Axes axes = ir::last_axes("rms_norm", axis_count, shape(x));
  const V wide = ir::widen_float(*this, "rms_norm", x);
  const auto [result, rstd] = ir::normalize(*this, wide, axes, weight, epsilon);
  return {convert(result, dtype(x)), constant_like(rstd, 0), rstd};
}

}  // namespace rabbet
