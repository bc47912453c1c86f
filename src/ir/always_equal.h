// Compares sizes by their formulas.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace rabbet::ir {

// Whether two sizes are made alike, and so are equal in every call rather than just in this one.
// False does not prove that they can differ.
bool always_equal(const Size& a, const Size& b);
bool always_equal(const std::vector<Size>& a, const std::vector<Size>& b);

}  // namespace rabbet::ir
