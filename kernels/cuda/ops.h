// What the operations of common/program.h mean in CUDA.
#pragma once

#include "cuda/lanes.h"
#include "cuda/packed.h"
#include "cuda/scalar.h"
#include "cuda/totals.h"
// This header builds on those above, so it comes last.
#include "common/gpu/ops.h"

namespace rabbet::op {

// 1 + tanh(x) and 1 + erf(x) in one operation each, as GELU uses them (EmitOptions::one_plus).
template <class V>
RABBET_FUNCTION auto one_plus_tanh(const V& value) {
  return each_lane([](f32 x) { return scalar::one_plus_tanh(x); }, value);
}

template <class V>
RABBET_FUNCTION auto one_plus_erf(const V& value) {
  return each_lane([](f32 x) { return scalar::one_plus_erf(x); }, value);
}

// As a literal, this could not share an instruction with the mask that picks a nibble.
static __constant__ u32 bits_of_2_to_the_23 = 0x4b000000U;

// The conversion instruction has an eighth of the adder's rate. So a byte becomes the low bits of
// 2^23, from which that is then taken.
template <class T, int width>
requires is_same<T, f32> RABBET_FUNCTION Lanes<f32, width> cast(const Lanes<u8, width>& bytes) {
  return each_lane([](u8 x) { return __uint_as_float(bits_of_2_to_the_23 | x) - 0x1p23F; }, bytes);
}

// Signed bytes are seldom masked first, and the instruction picks one from a word for nothing. So
// the two ways share the lanes.
template <class T, int width>
requires is_same<T, f32> RABBET_FUNCTION Lanes<f32, width> cast(const Lanes<i8, width>& bytes) {
  Lanes<f32, width> result;
#pragma unroll
  for (int i = 0; i < width; ++i) {
    const u32 biased = (bits_of_2_to_the_23 + 128) ^ static_cast<u8>(bytes.lane[i]);
    result.lane[i] = i % 2 == 0 ? __uint_as_float(biased) - (0x1p23F + 128) : bytes.lane[i];
  }
  return result;
}

// For EmitOptions::operands_flush.
template <class V>
RABBET_FUNCTION auto flushing_exp2(const V& exponent) {
  return each_lane([](f32 x) { return scalar::approximate_exp2(x); }, exponent);
}

template <class T, class Site, class V>
RABBET_FUNCTION void yield(Site& site, const V& value) {
  site.yield(value);
}

template <class A, class Site, class Mask, class... Indices>
RABBET_FUNCTION auto masked_load(Site& site, const Mask& mask, const Indices&... indices) {
  return site.template masked_load<A>(mask, indices...);
}

template <class T>
RABBET_FUNCTION ComputeType<T> argument(i64 word) {
  Packed<T, 1> packed;
#pragma unroll
  for (int i = 0; i < Packed<T, 1>::words; ++i) {
    packed.word[i] = static_cast<u32>(word >> 32 * i);
  }
  return unpack(packed).lane[0];
}

}  // namespace rabbet::op
