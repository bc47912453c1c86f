// What the operations of common/program.h mean in SYCL, where a run lives in one work-item.
#pragma once

#include <cassert>

#include "sycl/packed.h"
#include "sycl/scalar.h"
// This header builds on those above, so it comes last.
#include "common/gpu/combine.h"

namespace rabbet {
namespace op {

template <class T>
RABBET_FUNCTION ComputeType<T> infinity() {
  return __builtin_inff();
}

template <class T>
RABBET_FUNCTION ComputeType<T> nan() {
  return __builtin_nanf("");
}

template <class T>
RABBET_FUNCTION ComputeType<T> argument(i64 word) {
  T value;
  __builtin_memcpy(&value, &word, sizeof value);
  return widen(value);
}

}  // namespace op

// Returns the value of the work-item whose lane number is this one's XOR `mask`.
template <class T>
RABBET_FUNCTION T exchange(T value, int mask) {
  using Moved = typename Choose<(sizeof(T) < 4), int, T>::Type;
  return static_cast<T>(sycl::permute_group_by_xor(subgroup(), static_cast<Moved>(value), mask));
}

template <class T>
RABBET_FUNCTION T* global_pointer(i64 address) {
  return (T*)reinterpret_cast<typename sycl::decorated_global_ptr<T>::pointer>(address);
}

template <class T, class Arguments>
RABBET_FUNCTION T* buffer_at(const Arguments& arguments, int word) {
  return global_pointer<T>(arguments.word[word]);
}

template <class T>
using Atomic = sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device,
                                sycl::access::address_space::global_space>;

template <Reduction kind, class T>
RABBET_FUNCTION void accumulate_atomically(T* address, ComputeType<T> value) {
  if constexpr (kind == Reduction::sum && sizeof(T) >= 4) {
    Atomic<T>(*address).fetch_add(value);
  } else if constexpr (sizeof(T) >= 4) {
    // The bits are compared, since a NaN is not equal to itself.
    using Word = typename Choose<sizeof(T) == 8, u64, u32>::Type;
    const Atomic<Word> word(*global_pointer<Word>(reinterpret_cast<i64>(address)));
    Word seen = word.load();
    T changed;
    do {
      changed = scalar::combine<kind>(sycl::bit_cast<T>(seen), value);
    } while (!word.compare_exchange_strong(seen, sycl::bit_cast<Word>(changed)));
  } else {
    using Word = Packed<T, 4 / sizeof(T)>;
    // A GPU's addresses may have their top bit set, so there is no signed remainder here.
    const auto place = reinterpret_cast<i64>(address);
    const i64 byte = place & 3;
    const Atomic<u32> word(*global_pointer<u32>(place - byte));
    u32 seen = word.load();
    Word changed;
    do {
      changed = sycl::bit_cast<Word>(seen);
      T& element = changed.element[byte / sizeof(T)];
      element = narrow<T>(scalar::combine<kind, ComputeType<T>>(widen(element), value));
    } while (!word.compare_exchange_strong(seen, sycl::bit_cast<u32>(changed)));
  }
}

enum class Stop { assertion };

// Records the fault where the host asked for it, or else stops the device.
template <Fault fault, Stop, class Arguments>
RABBET_FUNCTION void raise(const Arguments& arguments) {
  if (arguments.word[0] != 0) {
    Atomic<int>(*buffer_at<int>(arguments, 0)).store(static_cast<int>(fault));
  } else {
    assert(fault != Fault::index_out_of_range);
  }
}

}  // namespace rabbet

#include "common/gpu/direct_site.h"
#include "common/gpu/totals.h"
