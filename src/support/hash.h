// Names content by a hash that is the same in every process.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace rabbet {

// Returns 32 hexadecimal digits. Moving text from one part to the next changes the result.
// Packages hold such hashes, so the function must stay as it is.
std::string content_hash(std::initializer_list<std::string_view> parts);

}  // namespace rabbet
