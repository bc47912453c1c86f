#include "interpreter/tensor.h"

#include <cstddef>
#include <cstring>

#include "interpreter/scalars.h"
#include "ir/scalar_operations.h"

namespace rabbet::interpreter {
namespace {

// A prefix of an integer's bytes is its low part: every supported host is little-endian.
template <class T>
T load(const std::byte* place, int bytes = sizeof(T)) {
  T value{};
  std::memcpy(&value, place, bytes);
  return value;
}

template <class T>
void save(std::byte* place, T value, int bytes = sizeof(T)) {
  std::memcpy(place, &value, bytes);
}

double load_float(DType dtype, const std::byte* place) {
  if (dtype == DType::f64) {
    return load<double>(place);
  }
  if (dtype == DType::f32) {
    return load<float>(place);
  }
  return decode_narrow(dtype, load<std::uint16_t>(place, byte_size(dtype)));
}

void save_float(DType dtype, std::byte* place, double value) {
  if (dtype == DType::f64) {
    save(place, value);
  } else if (dtype == DType::f32) {
    save(place, static_cast<float>(value));
  } else {
    save(place, encode_narrow(dtype, value), byte_size(dtype));
  }
}

// The finaliser of SplitMix64: unlike a standard distribution, the same in every library.
std::uint64_t scrambled(std::uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

Tensor Tensor::zeros(DType dtype, std::vector<std::int64_t> shape) {
  Tensor tensor{dtype, std::move(shape)};
  if (is_float(dtype)) {
    tensor.floats.resize(tensor.count());
  } else {
    tensor.integers.resize(tensor.count());
  }
  return tensor;
}

std::int64_t Tensor::count() const {
  std::int64_t product = 1;
  for (const std::int64_t extent : shape) {
    product *= extent;
  }
  return product;
}

double Tensor::as_double(std::int64_t element) const {
  return is_float(dtype) ? floats[element] : static_cast<double>(integers[element]);
}

void Tensor::copy_element(std::int64_t to, const Tensor& source, std::int64_t from) {
  if (floats.empty()) {
    integers[to] = source.integers[from];
  } else {
    floats[to] = source.floats[from];
  }
}

std::vector<std::int64_t> values_of(const std::vector<Size>& sizes) {
  std::vector<std::int64_t> values;
  values.reserve(sizes.size());
  for (const Size& size : sizes) {
    values.push_back(size.value());
  }
  return values;
}

std::vector<std::int64_t> offsets_of(std::span<const std::int64_t> shape,
                                     std::span<const std::int64_t> strides) {
  std::vector<std::int64_t> offsets{0};
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::size_t inner = offsets.size();
    offsets.resize(inner * shape[axis]);
    for (std::size_t i = inner; i < offsets.size(); ++i) {
      offsets[i] = offsets[i - inner] + strides[axis];
    }
  }
  return offsets;
}

Tensor read_tensor(const void* memory, DType dtype, std::span<const std::int64_t> shape,
                   std::span<const std::int64_t> strides) {
  Tensor tensor{dtype, {shape.begin(), shape.end()}};
  const int bytes = byte_size(dtype);
  for (const std::int64_t offset : offsets_of(shape, strides)) {
    const std::byte* place = static_cast<const std::byte*>(memory) + offset * bytes;
    if (is_float(dtype)) {
      tensor.floats.push_back(load_float(dtype, place));
    } else {
      tensor.integers.push_back(ir::wrap_to(dtype, load<std::int64_t>(place, bytes)));
    }
  }
  return tensor;
}

void write_tensor(const Tensor& tensor, void* memory, std::span<const std::int64_t> strides) {
  const std::vector<std::int64_t> offsets = offsets_of(tensor.shape, strides);
  const int bytes = byte_size(tensor.dtype);
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    std::byte* place = static_cast<std::byte*>(memory) + offsets[i] * bytes;
    if (is_float(tensor.dtype)) {
      save_float(tensor.dtype, place, tensor.floats[i]);
    } else {
      save(place, ir::wrap_to(tensor.dtype, tensor.integers[i]), bytes);
    }
  }
}

Tensor random_tensor(const ir::HostTensor& tensor, std::uint64_t seed, std::int64_t integer_limit) {
  const DType dtype = tensor.type.dtype;
  Tensor result{dtype, values_of(tensor.type.shape)};
  const std::uint64_t stream = scrambled(seed);
  for (const std::int64_t offset : offsets_of(result.shape, values_of(tensor.strides))) {
    const std::uint64_t bits = scrambled(stream + offset);
    if (is_float(dtype)) {
      result.floats.push_back(round_to(dtype, static_cast<double>(bits) * 0x1p-63 - 1));
    } else {
      const std::uint64_t limit = dtype == DType::boolean ? 2 : integer_limit;
      result.integers.push_back(ir::wrap_to(dtype, static_cast<std::int64_t>(bits % limit)));
    }
  }
  return result;
}

}  // namespace rabbet::interpreter
