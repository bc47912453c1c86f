// Packs the words that a kernel takes at each launch.
#include <algorithm>
#include <cstring>

#include "emit/emit.h"

namespace rabbet::emit {

ArgumentWords ArgumentWords::of(const ir::Kernel& kernel) {
  ArgumentWords arguments;
  for (const ir::KernelBuffer& buffer : kernel.buffers) {
    arguments.value_bytes.push_back(buffer.by_value ? byte_size(buffer.dtype) : 0);
  }
  return arguments;
}

int ArgumentWords::add_size(const Size& value) {
  sizes.push_back(value);
  return static_cast<int>(count()) - 1;
}

void ArgumentWords::fill(std::span<void* const> buffers, void* fault, std::int64_t* words) const {
  words[0] = reinterpret_cast<std::intptr_t>(fault);
  for (std::size_t i = 0; i < value_bytes.size(); ++i) {
    if (value_bytes[i] == 0) {
      words[1 + i] = reinterpret_cast<std::intptr_t>(buffers[i]);
    } else {
      words[1 + i] = 0;
      std::memcpy(&words[1 + i], buffers[i], value_bytes[i]);
    }
  }
  std::ranges::transform(sizes, words + 1 + value_bytes.size(), &Size::value);
}

}  // namespace rabbet::emit
