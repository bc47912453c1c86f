// Converts between an element's bits in memory and its value in a register, rounding as PyTorch
// does.
#pragma once

#include "cpu/vector.h"

namespace rabbet::cpu {

// A boolean is computed with as an i32 that is 0 or 1.
template <class T>
using Held = typename Choose<is_same<T, boolean>, i32, ComputeType<T>>::Type;

template <class T, int count>
using Stored = Vector<Unsigned<sizeof(T)>, count>;

// Describes a float of `bits` bits in all. The last three fields are bit patterns without the sign.
struct NarrowFormat {
  int bits, fraction_bits;
  u32 largest;   // finite
  u32 overflow;  // what anything larger becomes
  u32 nan;

  constexpr int bias() const { return (1 << (bits - fraction_bits - 2)) - 1; }
  constexpr int dropped_bits() const { return 23 - fraction_bits; }
  constexpr u32 rebias() const { return static_cast<u32>(127 - bias()) << 23; }
  // The f32 whose last place is worth the smallest subnormal.
  constexpr u32 subnormal_anchor() const { return rebias() + ((dropped_bits() + 1) << 23); }
};

template <class T>
inline constexpr NarrowFormat format_of = {16, 10, 0x7bff, 0x7c00, 0x7e00};
template <>
inline constexpr NarrowFormat format_of<f8e5m2> = {8, 2, 0x7b, 0x7c, 0x7f};
template <>
inline constexpr NarrowFormat format_of<f8e4m3> = {8, 3, 0x7e, 0x7e, 0x7f};  // has no infinity

inline constexpr u32 f32_infinity_bits = 0x7f800000;
inline constexpr u32 f32_nan_bits = 0x7fc00000;

template <class T, class Bits>
RABBET_FUNCTION Like<f32, Bits> decode_float(Bits bits) {
  using V = Like<f32, Bits>;
  constexpr NarrowFormat format = format_of<T>;
  const Bits code = bits & ((1U << (format.bits - 1)) - 1);
  const Bits anchor = splat<Bits>(format.subnormal_anchor());
  const Bits subnormal = (Bits)((V)(anchor + code) - (V)anchor);
  const Bits normal = (code << format.dropped_bits()) + format.rebias();
  const Bits special =
      code == format.overflow ? splat<Bits>(f32_infinity_bits) : splat<Bits>(f32_nan_bits);
  const Bits finite = code < (1U << format.fraction_bits) ? subnormal : normal;
  return (V)((code > format.largest ? special : finite) | (bits >> (format.bits - 1) << 31));
}

// Drops the low bits, to nearest with ties to even.
template <int dropped, class Bits>
RABBET_FUNCTION Bits round_off(Bits bits) {
  return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

template <class T, class V>
RABBET_FUNCTION BitsOf<V> encode_float(V value) {
  using Bits = BitsOf<V>;
  constexpr NarrowFormat format = format_of<T>;
  const Bits size = (Bits)magnitude(value);
  const Bits anchor = splat<Bits>(format.subnormal_anchor());
  const Bits subnormal = (Bits)((V)size + (V)anchor) - anchor;
  const Bits normal = round_off<format.dropped_bits()>(size - format.rebias());
  Bits code = size < format.rebias() + (1U << 23) ? subnormal : normal;
  code = smaller(code, splat<Bits>(format.overflow));
  code = size > f32_infinity_bits ? splat<Bits>(format.nan) : code;
  return code | ((Bits)value >> 31 << (format.bits - 1));
}

// The bits of the nearest bf16, in the low half of each lane.
template <class V>
RABBET_FUNCTION BitsOf<V> encode_bf16(V value) {
  return value == value ? round_off<16>((BitsOf<V>)value) : splat<BitsOf<V>>(f32_nan_bits >> 16);
}

template <class T, class Bits>
RABBET_FUNCTION Like<Held<T>, Bits> from_storage(Bits bits) {
  using V = Like<Held<T>, Bits>;
  if constexpr (is_same<T, boolean>) {
    return convert<i32>(bits) != 0 ? splat<V>(1) : V{};
  } else if constexpr (is_same<T, bf16>) {
    return (V)(convert<u32>(bits) << 16);
  } else if constexpr (is_same<T, f16> && is_x86_register<Bits>) {
    V value;
    asm("vcvtph2ps %1, %0" : "=v"(value) : "v"(bits));
    return value;
  } else if constexpr (is_same<T, f8e5m2> && is_x86_register<Like<u16, Bits>>) {
    return from_storage<f16>((Like<u16, Bits>)convert<i16>(bits) << 8);
  } else if constexpr (is_same<T, f8e4m3> && is_x86_register<Like<u16, Bits>>) {
    // As an f16 whose exponent is 8 too low. Its top bit is set only by the carry out of a NaN.
    const auto moved = (Like<u16, Bits>)convert<i16>((Like<i8, Bits>)bits) << 7;
    return from_storage<f16>(moved ^ ((moved + 0x80) & 0x4000)) * 256;
  } else if constexpr (is_narrow_float<T>) {
    return decode_float<T>(convert<u32>(bits));
  } else {
    return (V)bits;
  }
}

template <class T, class V>
RABBET_FUNCTION Stored<T, lanes_of<V>> to_storage(V value) {
  using Bits = Stored<T, lanes_of<V>>;
  if constexpr (is_same<T, boolean>) {
    return convert<u8>(value);
  } else if constexpr (is_same<T, bf16>) {
    return convert<u16>(encode_bf16(value));
  } else if constexpr (is_same<T, f16> && is_x86_register<Bits>) {
    Bits bits;
    asm("vcvtps2ph $0, %1, %0" : "=v"(bits) : "v"(value));
    return bits;
  } else if constexpr (is_narrow_float<T>) {
    return convert<ElementOf<Bits>>(encode_float<T>(value));
  } else {
    return (Bits)value;
  }
}

}  // namespace rabbet::cpu
