// A size among the parameters of a launch.
#pragma once

#include <cstdint>
#include <utility>

#include "rabbet/size.h"

namespace rabbet {

// Planning stores a Size in it, so that an exported plan can hold that size's formula. A loaded
// launch uses it as the plain number that it then is. Such a use while planning reads the value,
// and so ties the plan to it (support/size_trace.h).
struct LaunchSize {
  // NOLINTBEGIN(google-explicit-constructor)
  LaunchSize(std::int64_t value = 0) : size(value) {}
  LaunchSize(Size value) : size(std::move(value)) {}
  operator std::int64_t() const { return size.value(); }
  // NOLINTEND(google-explicit-constructor)

  Size size;
};

}  // namespace rabbet
