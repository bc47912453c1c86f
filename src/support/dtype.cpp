#include "rabbet/dtype.h"

#include <array>

namespace rabbet {
namespace {

struct Description {
  std::string_view name;
  int bytes;
};

constexpr std::array<Description, 12> descriptions{{
    {"boolean", 1},
    {"u8", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"f8e4m3", 1},
    {"f8e5m2", 1},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
}};

}  // namespace

std::string_view name_of(DType dtype) {
  return descriptions[static_cast<std::size_t>(dtype)].name;
}

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < descriptions.size(); ++i) {
    if (descriptions[i].name == name) {
      return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

int byte_size(DType dtype) {
  return descriptions[static_cast<std::size_t>(dtype)].bytes;
}

bool is_float(DType dtype) {
  return dtype >= DType::f8e4m3;
}

bool is_integer(DType dtype) {
  return dtype != DType::boolean && !is_float(dtype);
}

DType compute_type(DType dtype) {
  return is_float(dtype) && dtype != DType::f64 ? DType::f32 : dtype;
}

}  // namespace rabbet
