// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace rabbet {

enum class DType : std::uint8_t {
  boolean,
  u8,
  i8,
  i16,
  i32,
  i64,
  f8e4m3,
  f8e5m2,
  f16,
  bf16,
  f32,
  f64
};

// The enumerator's own spelling, which is also the type's name in IR text and in kernels.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

int byte_size(DType dtype);
bool is_float(DType dtype);
bool is_integer(DType dtype);

// The type that arithmetic is done in: f32 for the narrower floats, otherwise the type itself.
DType compute_type(DType dtype);

}  // namespace rabbet
