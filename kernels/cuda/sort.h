// Sorts a row with a team of cuda/reduction.h, by a bitonic network. `Site::Team` is the skeleton's
// Config, and the whole CTA makes each call together.
//
// The row's entries wait in shared memory between sweeps. While they are sorted, each thread holds
// `Team::keys` consecutive ones, so the most frequent steps stay in its registers. Each merge first
// compares its two sorted halves from the outside in, so every step puts the smaller entry first.
#pragma once

#include "cuda/direct_site.h"

namespace rabbet {
namespace sorting {

// The entry of a 64-bit key.
struct WideEntry {
  u64 key;
  u32 column;

  RABBET_FUNCTION bool operator<(const WideEntry& other) const {
    return (key < other.key) | ((key == other.key) & (column < other.column));
  }
};

RABBET_FUNCTION WideEntry exchange(WideEntry entry, int mask) {
  return {rabbet::exchange(entry.key, mask), rabbet::exchange(entry.column, mask)};
}

// Unsigned integers in the same order, with one zero and one NaN, which is last. What is narrower
// than 32 bits fills the top bits.
template <class T>
RABBET_FUNCTION auto ordered_bits(T value) {
  using Bits = typename Choose<sizeof(T) == 8, u64, u32>::Type;
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  if constexpr (is_float<T>) {
    Bits size;
    memcpy(&size, &value, sizeof(T));
    size &= ~sign;
    return value != value ? ~Bits{0} : value < 0 ? sign - size : sign + size;
  } else {
    const Bits bits = static_cast<Bits>(value) << 8 * (sizeof(Bits) - sizeof(T));
    return is_same<T, u8> || is_same<T, boolean> ? bits : bits ^ sign;
  }
}

template <class Key, class Team>
struct Row {
  using Entry = typename Choose<(sizeof(Key) < 4), u32,
                                typename Choose<sizeof(Key) == 4, u64, WideEntry>::Type>::Type;
  static constexpr int warp = 32;
  static constexpr int keys = Team::keys;
  static constexpr u32 column_mask = (1U << sorted_column_bits) - 1;

  // The low bits of a narrow key are 0, and so leave room for the column.
  template <class Bits>
  RABBET_FUNCTION static Entry entry_of(Bits key, u32 column) {
    if constexpr (sizeof(Key) < 4) {
      return (key & ~column_mask) | column;
    } else if constexpr (sizeof(Key) == 4) {
      return u64{key} << 32 | column;
    } else {
      return {key, column};
    }
  }

  RABBET_FUNCTION static u32 column_of(Entry entry) {
    if constexpr (sizeof(Key) == 8) {
      return entry.column;
    } else {
      return static_cast<u32>(entry) & column_mask;
    }
  }

  // One spare entry for each thread keeps neighbouring threads in different banks.
  RABBET_FUNCTION static Entry* entries_of(u32 thread) {
    __shared__ Entry entries[Team::threads][keys + 1];
    return entries[thread];
  }

  RABBET_FUNCTION static Entry& at(u32 column) {
    return entries_of(threadIdx.x / Team::team * Team::team + column / keys)[column % keys];
  }

  // Compares each of a thread's entries with the one whose number differs by the bits of `mask`.
  RABBET_FUNCTION static void order_own(Entry (&own)[keys], int mask) {
#pragma unroll
    for (int i = 0; i < keys; ++i) {
      if (i < (i ^ mask)) {
        const Entry first = own[i];
        const Entry second = own[i ^ mask];
        const bool swaps = second < first;
        own[i] = swaps ? second : first;
        own[i ^ mask] = swaps ? first : second;
      }
    }
  }

  // The last steps of a merge, from this distance down to 1.
  template <int distance>
  RABBET_FUNCTION static void merge_own(Entry (&own)[keys]) {
    if constexpr (distance > 0) {
      order_own(own, distance);
      merge_own<distance / 2>(own);
    }
  }

  template <int span = 2>
  RABBET_FUNCTION static void sort_own(Entry (&own)[keys]) {
    if constexpr (span <= keys) {
      order_own(own, span - 1);
      merge_own<span / 4>(own);
      sort_own<2 * span>(own);
    }
  }

  RABBET_FUNCTION static void publish(const Entry (&own)[keys]) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < keys; ++i) {
      entries_of(threadIdx.x)[i] = own[i];
    }
    __syncthreads();
  }

  // Compares a thread's entries with those of the thread whose number differs by the bits of
  // `mask`.
  template <bool mirrors>
  RABBET_FUNCTION static void order_threads(Entry (&own)[keys], u32 mask) {
    using rabbet::exchange;
    Entry others[keys];
    if (Team::team > warp && mask >= warp) {
      publish(own);
#pragma unroll
      for (int i = 0; i < keys; ++i) {
        others[i] = entries_of(threadIdx.x ^ mask)[mirrors ? keys - 1 - i : i];
      }
    } else {
#pragma unroll
      for (int i = 0; i < keys; ++i) {
        others[i] = exchange(own[mirrors ? keys - 1 - i : i], mask);
      }
    }
    const bool is_first = threadIdx.x < (threadIdx.x ^ mask);
#pragma unroll
    for (int i = 0; i < keys; ++i) {
      own[i] = (others[i] < own[i]) == is_first ? others[i] : own[i];
    }
  }

  RABBET_FUNCTION static void sort(int length) {
    Entry own[keys];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < keys; ++i) {
      const bool is_padding = static_cast<int>(threadIdx.x % Team::team) * keys + i >= length;
      own[i] = is_padding ? entry_of(~decltype(ordered_bits(ComputeType<Key>{})){0}, column_mask)
                          : entries_of(threadIdx.x)[i];
    }
    sort_own(own);
#pragma unroll 1
    for (u32 span = 2; span <= Team::team; span *= 2) {
      order_threads<true>(own, span - 1);
#pragma unroll 1
      for (u32 distance = span / 4; distance > 0; distance /= 2) {
        order_threads<false>(own, distance);
      }
      merge_own<keys / 2>(own);
    }
    publish(own);
  }
};

}  // namespace sorting

namespace op {

template <class Key, bool descending>
struct Sorter {};

template <class Site, class Key, bool descending, class T, int width>
RABBET_FUNCTION void enter(const Site& site, Sorter<Key, descending>&, const Lanes<T, width>& run) {
  using Row = sorting::Row<Key, typename Site::Team>;
#pragma unroll
  for (int i = 0; i < width; ++i) {
    const auto key = sorting::ordered_bits(run.lane[i]);
    if (site.is_inside(i)) {
      Row::at(site.column + i) = Row::entry_of(descending ? ~key : key, site.column + i);
    }
  }
}

template <class Site, class Key, bool descending>
RABBET_FUNCTION void sort(const Site& site, Sorter<Key, descending>&) {
  static_assert(Site::Team::cluster == 1);
  sorting::Row<Key, typename Site::Team>::sort(site.columns());
}

template <class Site, class Key, bool descending>
RABBET_FUNCTION auto sorted_column(const Site& site, const Sorter<Key, descending>&) {
  using Row = sorting::Row<Key, typename Site::Team>;
  Lanes<i64, Site::width> columns;
#pragma unroll
  for (int i = 0; i < Site::width; ++i) {
    columns.lane[i] = site.is_inside(i) ? Row::column_of(Row::at(site.column + i)) : 0;
  }
  return columns;
}

}  // namespace op
}  // namespace rabbet
