// Reads a Python tensor's address and layout through DLPack's C exchange interface, which takes
// nanoseconds and needs no libtorch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "bindings.h"
#include "rabbet/dtype.h"

namespace rabbet::python {

// DLPack's DLTensor. The arrays are the tensor's own.
struct TensorView {
  void* data;
  std::int32_t device_type, device_index;
  std::int32_t rank;
  std::uint8_t type_code, type_bits;
  std::uint16_t type_lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;

  void* address() const { return static_cast<char*>(data) + byte_offset; }
};

// What a plan takes for granted about a tensor.
struct ExpectedTensor {
  static constexpr int on_cpu = -1;

  DType dtype;
  std::vector<std::int64_t> shape, strides;
  int device = on_cpu;  // or the index of a GPU
  std::uintptr_t alignment = 1;

  // Strides that place no element do not count.
  bool describes(const TensorView& view) const;
};

class TensorReader {
 public:
  // `capsule` is a tensor class's `__dlpack_c_exchange_api__`.
  explicit TensorReader(nb::handle capsule);

  TensorView read(nb::handle tensor) const;

 private:
  int (*read_)(void* object, TensorView* view);
};

}  // namespace rabbet::python
