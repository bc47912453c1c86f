// The routines for bf16 on processors with AVX512-BF16, which multiply two values of K at once.
// The instructions take subnormal numbers for zero.
#pragma once

#include "cpu/product.h"
#include "cpu/words.h"

namespace rabbet::cpu {

struct Bf16Pairs {
  using Source = u16;
  static constexpr int group = 2;
  static constexpr u32 flipped = 0;
};

struct PairedProducts {
  using Element = u32;
  using Sum = f32;

  RABBET_FUNCTION static FullVector<f32> add_to(FullVector<f32> sums, WordVector a, WordVector b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

// Packs weights at the start of their row of scores, behind those that are still to be read.
struct WeightsInPairs {
  template <class V>
  RABBET_FUNCTION static void write_weights(f32* row, Count key, V first, V second) {
    WordVector pairs;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
    write(row + key / 2, pairs);
  }
};

template <int vectors>
constexpr ProductRoutines paired_routines = {.multiply = multiply<PairedProducts, vectors>,
                                             .weigh = weigh<f32, WeightsInPairs>,
                                             .pair_rows = pack_rows_in_words<Bf16Pairs>,
                                             .pair_columns = pack_columns_in_words<Bf16Pairs>};

}  // namespace rabbet::cpu
