// Turns the builder's convenient arguments into the exact ones that nodes hold.
#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "rabbet/builder.h"

namespace rabbet::ir {

// Errors begin with `operation`.

bool is_always(const Size& size, std::int64_t value);

// An axis among `count`, counted from the first.
int resolve_axis(std::string_view operation, int axis, std::size_t count);

// Ascending. As in PyTorch, a tensor without axes accepts 0 and -1, which name nothing.
std::vector<int> resolve_axes(std::string_view operation, std::vector<int> axes, std::size_t count);

std::vector<int> axis_range(int first, int end);

// Fills in an extent of -1.
Shape resolve_reshape(const Shape& from, Shape to);

// A varying extent that is 1 for now still wins over a fixed 1.
Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);

// What to expand `from` to so that it fits `to`. It keeps its own extents where they cannot grow.
Shape broadcast_target(const Shape& from, Shape to);

Shape without_axes(const Shape& shape, const std::vector<int>& ascending_axes);

// A number as a Constant holds it. For a float dtype it must not vary.
Constant make_constant(DType dtype, const Scalar& value);

HostTensor make_host_tensor(TensorSpec tensor);

}  // namespace rabbet::ir
