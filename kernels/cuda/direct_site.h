// The site that goes straight to global memory (common/gpu/direct_site.h), with CUDA's atomics.
#pragma once

#include "cuda/launch.h"
#include "cuda/ops.h"

namespace rabbet {

template <class T, class Arguments>
RABBET_FUNCTION T* buffer_at(const Arguments& arguments, int word) {
  return reinterpret_cast<T*>(arguments.word[word]);
}

// For what has no atomic instruction. Most elements do not change a maximum, and cost only a load.
template <Reduction kind, class T>
RABBET_FUNCTION void accumulate_by_swapping(T* address, ComputeType<T> value) {
  using Word = typename Choose<sizeof(T) == 8, u64, u32>::Type;
  const u64 place = reinterpret_cast<u64>(address);
  Word* word = reinterpret_cast<Word*>(place - place % sizeof(Word));
  const int shift = sizeof(T) < 4 ? place % 4 * 8 : 0;
  const Word mask = ~Word{} >> 8 * (sizeof(Word) - sizeof(T)) << shift;
  Word seen = *static_cast<volatile Word*>(word);
  Word assumed;
  do {
    assumed = seen;
    const Word bits = assumed >> shift;
    const Packed<T, 1> total = pack<T, 1>(scalar::combine<kind>(op::argument<T>(bits), value));
    Word changed = total.word[0];
    if constexpr (sizeof(T) == 8) {
      changed |= Word{total.word[1]} << 32;
    }
    changed = (assumed & ~mask) | (changed << shift & mask);
    seen = changed == assumed ? assumed : atomicCAS(word, assumed, changed);
  } while (seen != assumed);
}

template <Reduction kind, class T>
RABBET_FUNCTION void accumulate_atomically(T* address, ComputeType<T> value) {
  constexpr bool is_wide_integer = is_same<T, i32> || is_same<T, i64>;
  if constexpr (kind == Reduction::sum && is_same<T, i64>) {
    atomicAdd(reinterpret_cast<u64*>(address), static_cast<u64>(value));
  } else if constexpr (kind == Reduction::sum && sizeof(T) >= 4) {
    atomicAdd(address, value);
  } else if constexpr (kind == Reduction::max && is_wide_integer) {
    atomicMax(address, value);
  } else if constexpr (kind == Reduction::min && is_wide_integer) {
    atomicMin(address, value);
  } else {
    accumulate_by_swapping<kind>(address, value);
  }
}

}  // namespace rabbet

#include "common/gpu/direct_site.h"
