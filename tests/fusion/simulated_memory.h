// The memory that simulated kernels run on, which notes what is read and written.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "interpreter/tensor.h"
#include "ir/kernel.h"
#include "support/fail.h"

namespace rabbet::fusion {

struct Memory {
  Memory(DType dtype, std::int64_t elements)
      : values(interpreter::Tensor::zeros(dtype, {elements})), written(elements) {}

  // Throws if the offset is outside, or is to be read and has never been written.
  std::int64_t checked(std::int64_t offset, bool is_read) const {
    expect(offset >= 0 && offset < std::ssize(written), "an access is in bounds");
    expect(!is_read || written[offset], "what is read has been written");
    return offset;
  }

  interpreter::Tensor values;
  std::vector<bool> written;
};

struct Address {
  Memory* memory = nullptr;
  std::int64_t offset = 0;
};

using Place = std::pair<Memory*, std::int64_t>;
// A null program stands for a reader that any thread may be: an operand, a link or a mask.
using Point = std::pair<const ir::Program*, std::int64_t>;

struct Write {
  Place place;
  Point point;
  interpreter::Tensor value;
  ir::scalar::Store how;
};

// The memory of one launch. Stores wait until every program has been evaluated.
struct Launch {
  Place place(int buffer, std::int64_t offset, bool is_read) const {
    const Address& address = buffers[buffer];
    expect(offset < kernel.buffers[buffer].elements.value(), "a kernel keeps to its buffer");
    return {address.memory, address.memory->checked(address.offset + offset, is_read)};
  }

  const ir::Kernel& kernel;
  const std::vector<Address>& buffers;
  std::map<Place, std::set<Point>> reads;
  std::vector<Write> writes;
};

}  // namespace rabbet::fusion
