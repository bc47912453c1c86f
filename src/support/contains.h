// Looks for a value in a short list.
#pragma once

#include <algorithm>
#include <iterator>

namespace rabbet {

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

}  // namespace rabbet
