#include "tensor.h"

#include <algorithm>

#include "rabbet/error.h"

namespace rabbet::python {
namespace {

// DLPack's DLPackExchangeAPI, major version 1.
struct ExchangeTable {
  std::uint32_t major, minor;
  void* previous;
  void* allocate;
  void* export_managed;
  void* import_managed;
  int (*read)(void* object, TensorView* view);
};

constexpr int dlpack_cpu = 1;
constexpr int dlpack_cuda = 2;
constexpr int dlpack_oneapi = 14;

std::uint8_t type_code(DType dtype) {
  switch (dtype) {
    case DType::u8:
      return 1;
    case DType::bf16:
      return 4;
    case DType::boolean:
      return 6;
    case DType::f8e4m3:
      return 10;
    case DType::f8e5m2:
      return 12;
    default:
      return is_float(dtype) ? 2 : 0;
  }
}

}  // namespace

bool ExpectedTensor::describes(const TensorView& view) const {
  // DLPack numbers SYCL devices across all platforms, and so not as PyTorch does.
  const bool on_gpu = view.device_type == dlpack_oneapi ||
                      (view.device_type == dlpack_cuda && view.device_index == device);
  const bool same_device = device == on_cpu ? view.device_type == dlpack_cpu : on_gpu;
  if (!same_device || view.type_code != type_code(dtype) ||
      view.type_bits != 8 * byte_size(dtype) ||
      !std::equal(shape.begin(), shape.end(), view.shape, view.shape + view.rank)) {
    return false;
  }
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) {
    return true;
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != view.strides[axis]) {
      return false;
    }
  }
  const auto address = reinterpret_cast<std::uintptr_t>(view.address());
  return address != 0 && (address & (alignment - 1)) == 0;
}

TensorReader::TensorReader(nb::handle capsule) {
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (table == nullptr) {
    throw nb::python_error();
  }
  if (table->major != 1 || table->read == nullptr) {
    throw Error("this PyTorch does not offer version 1 of DLPack's exchange interface");
  }
  read_ = table->read;
}

TensorView TensorReader::read(nb::handle tensor) const {
  TensorView view;
  if (read_(tensor.ptr(), &view) != 0) {
    throw nb::python_error();
  }
  return view;
}

}  // namespace rabbet::python
