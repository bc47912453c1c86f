// Dequantizes two 16-bit values with each instruction, rounding after each operation as eager does.
//
// Only the host's `shorten_program` casts bytes straight to a 16-bit float. It does so where they
// are below 128, and where all that follows is one of these operations with a 16-bit value.
#pragma once

#include "cuda/ops.h"

namespace rabbet::op {

template <class T, int width>
struct Pairs : Packed<T, width> {};

// a * b + c in each half.
template <class T>
RABBET_FUNCTION u32 pair_fma(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (is_same<T, bf16>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

// `factor` and `term` are scalars or lanes that T holds exactly.
template <class T, int width, class Factor, class Term>
RABBET_FUNCTION Pairs<T, width> fma(Pairs<T, width> pairs, const Factor& factor, const Term& term) {
#pragma unroll
  for (int i = 0; i < width / 2; ++i) {
    const int low = 2 * i;
    pairs.word[i] =
        pair_fma<T>(pairs.word[i], pack_pair<T>(lane(factor, low), lane(factor, low + 1)),
                    pack_pair<T>(lane(term, low), lane(term, low + 1)));
  }
  return pairs;
}

template <class T, int width, class V>
RABBET_FUNCTION Pairs<T, width> add(const Pairs<T, width>& pairs, const V& term) {
  return fma(pairs, 1.0F, term);
}

template <class T, int width, class V>
RABBET_FUNCTION Pairs<T, width> sub(const Pairs<T, width>& pairs, const V& term) {
  return fma(pairs, 1.0F, neg(term));
}

template <class T, int width, class V>
RABBET_FUNCTION Pairs<T, width> mul(const Pairs<T, width>& pairs, const V& factor) {
  return fma(pairs, factor, -0.0F);
}

// As literals, these could not share an instruction with the mask that picks a nibble.
static __constant__ u32 two_bf16_of_128 = 0x43004300U;
static __constant__ u32 two_f16_of_1024 = 0x64006400U;

// A code becomes the low bits of the number whose last place is 1, which is then taken off.
template <class T, int width>
requires(is_same<T, bf16> ||
         is_same<T, f16>) RABBET_FUNCTION Pairs<T, width> cast(const Lanes<u8, width>& codes) {
  Pairs<T, width> pairs;
#pragma unroll
  for (int i = 0; i < width / 2; ++i) {
    const int low = 2 * i;
    const u32 both = codes.lane[low] | u32{codes.lane[low + 1]} << 16;
    pairs.word[i] = both | (is_same<T, bf16> ? two_bf16_of_128 : two_f16_of_1024);
  }
  return sub(pairs, is_same<T, bf16> ? 128.0F : 1024.0F);
}

}  // namespace rabbet::op
