// The safetensors format: the length of a header, that header in JSON, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rabbet/package.h"

namespace rabbet::package {

// The tensors' bytes start at a multiple of this, in the files that are written here.
inline constexpr std::size_t file_alignment = 64;

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string name;
  DType dtype;
  std::vector<std::int64_t> shape;
  std::string_view bytes;
};

// Throws Error for a negative extent, or more bytes than 64 bits can count.
std::int64_t bytes_of(DType dtype, std::span<const std::int64_t> shape);

// Throws Error if the tensor has no data in the host's memory.
StoredTensor as_stored(const std::string& name, const Tensor& tensor);

// All that comes before the bytes of these tensors, which then follow with no gaps.
std::string header_for(std::span<const StoredTensor> tensors, const Metadata& metadata);

// These two throw Error with a predicate, such as "is cut off: ...", to follow the file's name.
Metadata read_metadata(std::string_view file);
// In the order in which they lie.
std::vector<StoredTensor> read_tensors(std::string_view file);

}  // namespace rabbet::package
