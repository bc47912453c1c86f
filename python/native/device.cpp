#include "device.h"

#include <nanobind/stl/string.h>

namespace rabbet::python {
namespace {

nb::object as_tuple(const std::vector<std::int64_t>& numbers) {
  nb::list list;
  for (const std::int64_t number : numbers) {
    list.append(number);
  }
  return nb::tuple(list);
}

void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) {
    throw nb::python_error();
  }
}

}  // namespace

Placement::Placement(const TensorPlace& place)
    : memory(place.memory),
      index(place.index),
      whole(place.whole),
      dtype(place.dtype),
      offset(place.offset),
      shape(as_tuple(place.shape)),
      strides(as_tuple(place.strides)) {}

Device::Scope::Scope(const Device& device) : device_(device) {
  if (device.index_ != ExpectedTensor::on_cpu) {
    nb::object previous = device.exchange_(device.index_);
    if (nb::cast<int>(previous) != device.index_) {
      previous_ = std::move(previous);
    }
  }
}

Device::Scope::~Scope() {
  if (!previous_.is_valid()) {
    return;
  }
  try {
    device_.restore_(previous_);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(device_.restore_);
  }
}

Device::Device(nb::handle device)
    : reader_(device.attr("exchange_api")),
      index_(nb::cast<int>(device.attr("index"))),
      dtypes_(nb::cast<nb::tuple>(device.attr("dtypes"))),
      allocate_(device.attr("allocate")),
      view_(device.attr("view")),
      tracked_view_(device.attr("tracked_view")),
      conform_(device.attr("conform")),
      is_sole_owner_(device.attr("is_sole_owner")),
      scratch_(device.attr("scratch")),
      warn_(device.attr("warn")),
      stream_(device.attr("stream")),
      threads_(device.attr("threads")),
      exchange_(device.attr("exchange")),
      restore_(device.attr("restore")) {}

nb::object Device::allocate(const Placement& placement) const {
  return allocate_(placement.shape, placement.strides, torch_dtype(placement.dtype));
}

nb::object Device::allocate_bytes(std::int64_t count) const {
  return allocate_(nb::make_tuple(count), nb::make_tuple(1), torch_dtype(DType::u8));
}

nb::object Device::as_dtype(nb::handle bytes, DType dtype) const {
  return bytes.attr("view")(torch_dtype(dtype));
}

nb::object Device::view(nb::handle base, const Placement& placement, std::int64_t offset) const {
  return view_(base, placement.shape, placement.strides, offset);
}

nb::object Device::tracked_view(nb::handle base, const Placement& placement) const {
  return tracked_view_(base, placement.shape, placement.strides, placement.offset);
}

nb::object Device::conform(nb::handle tensor, const ExpectedTensor& expected,
                           const char* role) const {
  return conform_(tensor, torch_dtype(expected.dtype), as_tuple(expected.shape),
                  as_tuple(expected.strides), expected.device, role);
}

std::shared_ptr<void> Device::scratch(std::size_t bytes) const {
  const nb::gil_scoped_acquire gil;
  nb::object tensor = scratch_(bytes + arena_alignment);
  auto* start = static_cast<char*>(read(tensor).address());
  return {start + arena_padding(start), [owner = tensor.release()](void* /*address*/) {
            const nb::gil_scoped_acquire gil;
            owner.dec_ref();
          }};
}

bool Device::is_sole_owner(nb::handle frame, int slot) const {
  return nb::cast<bool>(is_sole_owner_(frame, slot));
}

Host Device::host() const {
  Host host;
  if (index_ == ExpectedTensor::on_cpu) {
    host.threads = nb::cast<int>(threads_());
  } else {
    host.stream = PyLong_AsVoidPtr(stream_(index_).ptr());
  }
  host.allocate = [this](std::size_t bytes) { return scratch(bytes); };
  host.poll = check_signals;
  host.warn = [this](const std::string& message) {
    const nb::gil_scoped_acquire gil;
    warn_(message);
  };
  return host;
}

std::int64_t arena_padding(const void* address) {
  return -reinterpret_cast<std::intptr_t>(address) & (arena_alignment - 1);
}

}  // namespace rabbet::python
