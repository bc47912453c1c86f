// Packs the words that a kernel takes at each launch.
#include <algorithm>
#include <cstring>

#include "emit/emit.h"

namespace rabbet::emit {

ArgumentWords::ArgumentWords(const ir::Kernel& kernel) : words_(1 + kernel.buffers.size()) {
  for (const ir::KernelBuffer& buffer : kernel.buffers) {
    value_bytes_.push_back(buffer.by_value ? byte_size(buffer.dtype) : 0);
  }
}

int ArgumentWords::add_size(std::int64_t value) {
  words_.push_back(value);
  return static_cast<int>(words_.size()) - 1;
}

void ArgumentWords::fill(std::span<void* const> buffers, void* fault, std::int64_t* words) const {
  std::copy(words_.begin(), words_.end(), words);
  words[0] = reinterpret_cast<std::intptr_t>(fault);
  for (std::size_t i = 0; i < value_bytes_.size(); ++i) {
    if (value_bytes_[i] == 0) {
      words[1 + i] = reinterpret_cast<std::intptr_t>(buffers[i]);
    } else {
      std::memcpy(&words[1 + i], buffers[i], value_bytes_[i]);
    }
  }
}

}  // namespace rabbet::emit
