#include "ir/builder/arguments.h"

#include <algorithm>
#include <numeric>

#include "ir/always_equal.h"
#include "ir/scalar_operations.h"
#include "support/fail.h"

namespace rabbet::ir {

bool is_always(const Size& size, std::int64_t value) {
  return !size.varies() && size == value;
}

int resolve_axis(std::string_view operation, int axis, std::size_t count) {
  const int rank = static_cast<int>(count);
  if (axis < -rank || axis >= rank) {
    fail("{}: there is no axis {} among {}", operation, axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<int> resolve_axes(std::string_view operation, std::vector<int> axes,
                              std::size_t count) {
  for (int& axis : axes) {
    axis = resolve_axis(operation, axis, std::max<std::size_t>(count, 1));
  }
  std::sort(axes.begin(), axes.end());
  if (const auto repeated = std::adjacent_find(axes.begin(), axes.end()); repeated != axes.end()) {
    fail("{}: axis {} is named twice", operation, *repeated);
  }
  return count == 0 ? std::vector<int>() : axes;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape resolve_reshape(const Shape& from, Shape to) {
  const auto unknown = std::find(to.begin(), to.end(), Size(-1));
  if (unknown == to.end()) {
    return to;
  }
  const Size known = Size(0) - element_count(to);
  if (known <= 0 || element_count(from) % known != 0) {
    fail("reshape: no one extent in place of -1 turns {} into {}", to_string(from), to_string(to));
  }
  // Cancelling extents that both shapes share keeps a fixed result from seeming to vary.
  Shape dividend = from;
  Size divisor = 1;
  for (auto extent = to.begin(); extent != to.end(); ++extent) {
    const auto shared = std::ranges::find_if(
        dividend, [&](const Size& other) { return always_equal(other, *extent); });
    if (shared != dividend.end()) {
      dividend.erase(shared);
    } else if (extent != unknown) {
      divisor = divisor * *extent;
    }
  }
  *unknown = element_count(dividend) / divisor;
  return to;
}

Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const std::size_t leading = result.size() - shorter.size();
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    Size& extent = result[leading + axis];
    const Size& other = shorter[axis];
    if (is_always(extent, 1) || (extent == 1 && other != 1)) {
      extent = other;
    } else if (extent != other && other != 1) {
      fail("{}: the shapes {} and {} do not broadcast", operation, to_string(a), to_string(b));
    }
  }
  return result;
}

Shape broadcast_target(const Shape& from, Shape to) {
  for (std::size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    const Size& own = from[from.size() - back];
    if (own != 1 && own == to[to.size() - back]) {
      to[to.size() - back] = own;
    }
  }
  return to;
}

Shape without_axes(const Shape& shape, const std::vector<int>& ascending_axes) {
  Shape result;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!std::binary_search(ascending_axes.begin(), ascending_axes.end(), axis)) {
      result.push_back(shape[axis]);
    }
  }
  return result;
}

Constant make_constant(DType dtype, const Scalar& value) {
  if (const Size* size = std::get_if<Size>(&value)) {
    if (is_float(dtype)) {
      return {dtype, static_cast<double>(size->value())};
    }
    return {dtype, size->varies() ? *size : Size(wrap_to(dtype, size->value()))};
  }
  const double number = std::get<double>(value);
  if (is_float(dtype)) {
    return {dtype, number};
  }
  if (dtype == DType::boolean) {
    return {dtype, Size(number != 0 ? 1 : 0)};
  }
  if (!(number >= -0x1p63 && number < 0x1p63)) {
    fail("constant: {} cannot hold {}", name_of(dtype), number);
  }
  return {dtype, Size(wrap_to(dtype, static_cast<std::int64_t>(number)))};
}

HostTensor make_host_tensor(TensorSpec tensor) {
  if (tensor.strides.empty()) {
    tensor.strides = contiguous_strides(tensor.shape);
  }
  return {{tensor.dtype, std::move(tensor.shape)}, std::move(tensor.strides), tensor.on_host};
}

}  // namespace rabbet::ir
