// The builder's members that arrange operands for a product, a concatenation or an indexing.
#pragma once

#include <utility>

#include "ir/always_equal.h"
#include "ir/builder/primitives.h"

namespace rabbet {

template <class V>
V BasicBuilder<V>::matmul(V left, V right, std::optional<DType> result) {
  const Shape a = shape(left);
  const Shape b = shape(right);
  if (a.empty() || b.empty()) {
    fail("matmul: each operand needs an axis, but they are {} and {}", ir::to_string(a),
         ir::to_string(b));
  }
  const Size& k = a.back();
  const Size& right_k = b[b.size() == 1 ? 0 : b.size() - 2];
  if (k != right_k) {
    fail("matmul: the left operand has K = {} ({}) but the right has K = {} ({})", k.value(),
         ir::to_string(a), right_k.value(), ir::to_string(b));
  }
  const Size m = a.size() == 1 ? 1 : a[a.size() - 2];
  const Size n = b.size() == 1 ? 1 : b.back();
  const auto batch_of = [](const Shape& whole) {
    return Shape(whole.begin(), whole.end() - std::min<std::ptrdiff_t>(std::ssize(whole), 2));
  };
  Shape result_shape = ir::broadcast_shapes("matmul", batch_of(a), batch_of(b));
  const Size batches = element_count(result_shape);

  if (ir::is_always(element_count(batch_of(b)), 1)) {
    left = reshape(left, {1, batches * m, k});
    right = reshape(right, {1, right_k, n});
  } else {
    const auto stacked = [&](V matrix, const Size& rows, const Size& columns) {
      Shape whole = result_shape;
      whole.insert(whole.end(), {rows, columns});
      return reshape(expand(matrix, whole), {batches, rows, columns});
    };
    left = stacked(left, m, k);
    right = stacked(right, right_k, n);
  }
  if (a.size() > 1) {
    result_shape.push_back(m);
  }
  if (b.size() > 1) {
    result_shape.push_back(n);
  }
  return reshape(contract(left, right, result), std::move(result_shape));
}

template <class V>
V BasicBuilder<V>::segmented_matmul(Segmented along, V left, V right, V ends,
                                    std::optional<DType> result) {
  const ir::Contract contract{.dtypes = {result.value_or(dtype(left))}, .segmented = along};
  if (along == Segmented::rows) {
    return squeeze(ir::append(*this, contract, {unsqueeze(left, 0), right, ends}), 0);
  }
  return ir::append(*this, contract, {unsqueeze(left, 0), unsqueeze(right, 0), ends});
}

template <class V>
V BasicBuilder<V>::linear(V x, V weight, std::optional<V> bias) {
  if (rank(weight) != 2 || rank(x) == 0 || extent(x, -1) != extent(weight, 1)) {
    fail("linear: the operands must be [..., K] and [N, K], but are {} and {}",
         ir::to_string(shape(x)), ir::to_string(shape(weight)));
  }
  const V product = matmul(x, transpose(weight));
  return bias ? add(product, *bias) : product;
}

template <class V>
V BasicBuilder<V>::pad(V x, int axis, Size before, Size after, Scalar value) {
  axis = ir::resolve_axis("pad", axis, rank(x));
  const Size cut_before = max(Size(0) - before, Size(0));
  const Size cut_after = max(Size(0) - after, Size(0));
  Values pieces;
  const auto add_filling = [&](const Size& amount) {
    if (amount.varies() || amount > 0) {
      Shape filling = shape(x);
      filling[axis] = max(amount, Size(0));
      pieces.push_back(constant(dtype(x), value, std::move(filling)));
    }
  };
  add_filling(before);
  pieces.push_back(slice(x, axis, cut_before, extent(x, axis) - cut_before - cut_after));
  add_filling(after);
  return concat(std::move(pieces), axis);
}

template <class V>
V BasicBuilder<V>::slice_scatter(V base, V source, int axis, Size start, Size step) {
  axis = ir::resolve_axis("slice_scatter", axis, rank(base));
  const Size whole = extent(base, axis);
  const bool fits_others =
      rank(source) == rank(base) && dtype(source) == dtype(base) &&
      ir::without_axes(shape(source), {axis}) == ir::without_axes(shape(base), {axis});
  const Size count = fits_others ? extent(source, axis) : 0;
  if (!fits_others || start < 0 || step < 1 || (count > 0 && start + (count - 1) * step >= whole)) {
    fail("slice_scatter: {} from {} in steps of {} does not fit axis {} of {}",
         ir::to_string({dtype(source), shape(source)}), start.value(), step.value(), axis,
         ir::to_string({dtype(base), shape(base)}));
  }
  if (ir::is_always(count, 0)) {
    return base;
  }
  if (!ir::is_always(step, 1)) {
    const V offsets = iota(count);
    const V scaled = mul(offsets, constant(DType::i64, step));
    const V places = add(scaled, constant(DType::i64, start));
    Shape along(rank(base), Size(1));
    along[axis] = count;
    Axes follows = ir::axis_range(0, rank(base));
    follows[axis] = ir::indexed_axis;
    return scatter(base, source, std::move(follows), {reshape(places, std::move(along))});
  }
  Values pieces;
  const Size end = start + count;
  if (!ir::is_always(start, 0)) {
    pieces.push_back(slice(base, axis, 0, start));
  }
  pieces.push_back(source);
  if (!ir::always_equal(end, whole)) {
    pieces.push_back(slice(base, axis, end, whole - end));
  }
  return concat(std::move(pieces), axis);
}

template <class V>
V BasicBuilder<V>::take(V base, int axis, V index) {
  axis = ir::resolve_axis("take", axis, rank(base));
  const Shape from = shape(base);
  Shape placed = shape(index);
  Shape result(from.begin(), from.begin() + axis);
  result.insert(result.end(), placed.begin(), placed.end());
  Axes follows = ir::axis_range(0, axis);
  follows.push_back(ir::indexed_axis);
  for (std::size_t later = axis + 1; later < from.size(); ++later) {
    follows.push_back(static_cast<int>(result.size()));
    result.push_back(from[later]);
    placed.emplace_back(1);
  }
  return gather(base, std::move(follows), {expand(reshape(index, placed), std::move(result))});
}

template <class V>
V BasicBuilder<V>::take_along(V base, int axis, V index) {
  if (rank(index) != rank(base)) {
    fail("take_along: the base {} and the index {} must have as many axes",
         ir::to_string(shape(base)), ir::to_string(shape(index)));
  }
  Axes follows = ir::axis_range(0, rank(base));
  follows[ir::resolve_axis("take_along", axis, rank(base))] = ir::indexed_axis;
  return gather(base, std::move(follows), {index});
}

}  // namespace rabbet
