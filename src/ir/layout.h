// Where a tensor's elements lie in a buffer, and what views do to that.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

struct Layout {
  Shape shape;
  Strides strides;
  Size offset;  // in elements
};

Layout contiguous_layout(const Shape& shape);

// The layout of a view's result. Nothing exactly when no strides describe it, which only a
// reshape can bring about.
std::optional<Layout> apply_view(const Layout& layout, const View& view);

// Whether both put every element in the same place. Strides of axes of extent 1 do not count.
bool same_places(const Layout& a, const Layout& b);

// False only if every element certainly has a place of its own.
bool may_overlap_itself(const Layout& layout);

// Elements from the first to just past the last; 0 for an empty tensor.
Size span(const Layout& layout);

// The axes from the largest stride to the smallest. Ties keep their order.
std::vector<int> axes_by_stride(const Strides& strides);

std::vector<int> inverse_permutation(const std::vector<int>& axes);

}  // namespace rabbet::ir
