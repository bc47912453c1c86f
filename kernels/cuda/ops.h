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
