// What PyTorch lends to a plan: memory, the stream and threads. The functions are those of a
// `rabbet.device.Device`. All need the GIL, except the members of a Host.
#pragma once

#include "bindings.h"
#include "rabbet/compile.h"
#include "tensor.h"

namespace rabbet::python {

// A TensorPlace with its numbers already made into Python objects.
struct Placement {
  TensorPlace::Memory memory;
  int index;
  bool whole;
  DType dtype;
  std::int64_t offset;
  nb::object shape, strides;

  explicit Placement(const TensorPlace& place);
};

class Device {
 public:
  // Makes the device the current one for its own lifetime.
  class Scope {
   public:
    explicit Scope(const Device& device);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Device& device_;
    nb::object previous_;  // only if it was another
  };

  explicit Device(nb::handle device);

  // The GPU's, or ExpectedTensor::on_cpu.
  int index() const { return index_; }
  TensorView read(nb::handle tensor) const { return reader_.read(tensor); }

  nb::object allocate(const Placement& placement) const;
  nb::object allocate_bytes(std::int64_t count) const;
  nb::object as_dtype(nb::handle bytes, DType dtype) const;
  // `offset` counts elements from the first one of `base`.
  nb::object view(nb::handle base, const Placement& placement, std::int64_t offset) const;
  // Slower, and shares the count of writes by which autograd finds that a saved tensor has changed.
  nb::object tracked_view(nb::handle base, const Placement& placement) const;
  // A copy of `tensor` that is as expected. Raises if only its strides or alignment could not
  // make it so.
  nb::object conform(nb::handle tensor, const ExpectedTensor& expected, const char* role) const;

  // Whether nothing but this slot of the frame refers to its tensor's memory.
  bool is_sole_owner(nb::handle frame, int slot) const;

  // With this thread's current stream and thread count.
  Host host() const;

 private:
  nb::object torch_dtype(DType dtype) const { return dtypes_[static_cast<int>(dtype)]; }
  std::shared_ptr<void> scratch(std::size_t bytes) const;

  TensorReader reader_;
  int index_;
  nb::tuple dtypes_;
  nb::object allocate_, view_, tracked_view_, conform_, is_sole_owner_, scratch_, warn_;
  nb::object stream_, threads_, exchange_, restore_;
};

// Bytes from `address` to the next one that an arena may start at.
std::int64_t arena_padding(const void* address);
inline constexpr std::int64_t arena_alignment = 256;

}  // namespace rabbet::python
