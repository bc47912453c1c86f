#include "interpreter/scalars.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/fail.h"

namespace rabbet::interpreter {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

struct NarrowFormat {
  int fraction_bits;
  int least_exponent;  // of a normal number
  unsigned sign;
  unsigned largest;  // the bits of the largest finite number
  bool has_infinity;
};

NarrowFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::f8e4m3:
      return {3, -6, 0x80, 0x7e, false};
    case DType::f8e5m2:
      return {2, -14, 0x80, 0x7b, true};
    case DType::f16:
      return {10, -14, 0x8000, 0x7bff, true};
    case DType::bf16:
      return {7, -126, 0x8000, 0x7f7f, true};
    default:
      internal_error("{} is not a narrow float", name_of(dtype));
  }
}

}  // namespace

std::uint16_t encode_narrow(DType dtype, double value) {
  const NarrowFormat format = format_of(dtype);
  const unsigned sign = std::signbit(value) ? format.sign : 0;
  const unsigned too_large = format.largest + (format.has_infinity ? 1 : 0);
  const double magnitude = std::abs(static_cast<float>(value));
  if (!std::isfinite(magnitude)) {
    return sign | (std::isnan(magnitude) ? format.sign - 1 : too_large);
  }
  // A fraction that rounds up to the next power of two carries into the exponent by itself.
  const int exponent = std::max(std::ilogb(magnitude), format.least_exponent);
  const double units = std::nearbyint(std::ldexp(magnitude, format.fraction_bits - exponent));
  const unsigned bits =
      ((exponent - format.least_exponent) << format.fraction_bits) + static_cast<unsigned>(units);
  return sign | std::min(bits, too_large);
}

double decode_narrow(DType dtype, std::uint16_t bits) {
  const NarrowFormat format = format_of(dtype);
  const double sign = (bits & format.sign) != 0 ? -1 : 1;
  const unsigned magnitude = bits & (format.sign - 1);
  if (magnitude > format.largest) {
    return format.has_infinity && magnitude == format.largest + 1 ? sign * infinity : not_a_number;
  }
  const int binade = std::max(static_cast<int>(magnitude >> format.fraction_bits) - 1, 0);
  const unsigned units = magnitude - (binade << format.fraction_bits);
  return sign * std::ldexp(units, binade + format.least_exponent - format.fraction_bits);
}

double round_to(DType dtype, double value) {
  if (dtype == DType::f64) {
    return value;
  }
  if (dtype == DType::f32) {
    return static_cast<float>(value);
  }
  return decode_narrow(dtype, encode_narrow(dtype, value));
}

}  // namespace rabbet::interpreter
