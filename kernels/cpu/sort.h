// Sorts a short row with a bitonic network on vectors.
//
// Each merge first compares its two sorted halves from the outside in, so every comparison puts the
// smaller entry first. Entries past the row's end would then never move, and are left out.
#pragma once

#include "cpu/totals.h"

namespace rabbet::cpu {

// A vector of entries that each hold a key above a column.
template <class T>
struct PackedEntries {
  static constexpr int lanes = vector_bytes / sizeof(T);
  using V = Vector<T, lanes>;
  V bits;

  template <class Keys>
  RABBET_FUNCTION void set(int lane, Keys keys, int column) {
    using Run = Like<T, Keys>;
    const auto shifted = (Run)(wrapping(convert<T>(keys)) << sorted_column_bits);
    write(reinterpret_cast<T*>(&bits) + lane, shifted | (lane_numbers<Run>() + column));
  }

  template <int width>
  RABBET_FUNCTION Vector<i64, width> columns_from(int lane) const {
    const auto run = read<Vector<T, width>>(reinterpret_cast<const T*>(&bits) + lane);
    return convert<i64>(run & ((1 << sorted_column_bits) - 1));
  }

  RABBET_FUNCTION void pad_from(int lane) {
    bits = lane_numbers<V>() < lane ? bits : splat<V>(highest<T>());
  }

  template <int... source>
  RABBET_FUNCTION PackedEntries mixed(PackedEntries other) const {
    return {shuffle<source...>(bits, other.bits)};
  }

  RABBET_FUNCTION static void order(PackedEntries& first, PackedEntries& second) {
    const V low = smaller(first.bits, second.bits);
    second.bits = larger(first.bits, second.bits);
    first.bits = low;
  }
};

// The same for keys of 64 bits, which leave no room for a column.
struct WideEntries {
  static constexpr int lanes = vector_bytes / sizeof(i64);
  using V = Vector<i64, lanes>;
  V keys, columns;

  template <class Keys>
  RABBET_FUNCTION void set(int lane, Keys run, int column) {
    write(reinterpret_cast<i64*>(&keys) + lane, run);
    write(reinterpret_cast<i64*>(&columns) + lane, lane_numbers<Keys>() + column);
  }

  template <int width>
  RABBET_FUNCTION Vector<i64, width> columns_from(int lane) const {
    return read<Vector<i64, width>>(reinterpret_cast<const i64*>(&columns) + lane);
  }

  RABBET_FUNCTION void pad_from(int lane) {
    keys = lane_numbers<V>() < lane ? keys : splat<V>(highest<i64>());
    columns = lane_numbers<V>() < lane ? columns : splat<V>(highest<i64>());
  }

  template <int... source>
  RABBET_FUNCTION WideEntries mixed(WideEntries other) const {
    return {shuffle<source...>(keys, other.keys), shuffle<source...>(columns, other.columns)};
  }

  RABBET_FUNCTION static void order(WideEntries& first, WideEntries& second) {
    const WideEntries a = first;
    const WideEntries b = second;
    const auto ties = a.keys == b.keys;
    const auto swaps = b.keys < a.keys;
    first = {smaller(a.keys, b.keys),
             ties ? smaller(a.columns, b.columns) : (swaps ? b.columns : a.columns)};
    second = {larger(a.keys, b.keys), a.columns ^ b.columns ^ first.columns};
  }
};

// Exchanges each lane with the one whose number differs by the bits of `mask`.
template <int mask, class Entries, int... lane>
RABBET_FUNCTION Entries partners(Entries entries, LaneList<lane...>) {
  return entries.template mixed<(lane ^ mask)...>(entries);
}

template <int mask, class Entries, int... lane>
RABBET_FUNCTION Entries order_lanes(Entries low, LaneList<lane...> lanes) {
  Entries high = partners<mask>(low, lanes);
  Entries::order(low, high);
  return low.template mixed<(lane < (lane ^ mask) ? lane : Entries::lanes + lane)...>(high);
}

// The last steps of a merge, from this distance down to 1.
template <int distance, class Entries>
RABBET_FUNCTION Entries merge_lanes(Entries entries) {
  if constexpr (distance == 0) {
    return entries;
  } else {
    return merge_lanes<distance / 2>(order_lanes<distance>(entries, AllLanes<Entries::lanes>{}));
  }
}

// Sorts a vector whose lanes from `length` on are padding.
template <int span = 2, class Entries>
RABBET_FUNCTION Entries sort_lanes(Entries entries, int length) {
  if constexpr (span <= Entries::lanes) {
    if (span / 2 < length) {
      entries = merge_lanes<span / 4>(order_lanes<span - 1>(entries, AllLanes<Entries::lanes>{}));
      return sort_lanes<2 * span>(entries, length);
    }
  }
  return entries;
}

// Orders each of `count` vectors with the one `distance` later, or with its mirror image in a block
// of twice that. The later ones are then left reversed, which the rest of a merge does not mind.
template <bool mirrors, class Entries>
RABBET_FUNCTION void order_vectors(Entries* vectors, int count, int distance) {
  for (int upper = distance; upper < count; upper = (upper + 1) | distance) {
    const int lower = upper ^ (mirrors ? 2 * distance - 1 : distance);
    Entries first = vectors[lower];
    Entries second = vectors[upper];
    if constexpr (mirrors) {
      second = partners<Entries::lanes - 1>(second, AllLanes<Entries::lanes>{});
    }
    Entries::order(first, second);
    vectors[lower] = first;
    vectors[upper] = second;
  }
}

template <class Entries>
RABBET_FUNCTION void sort_entries(Entries* vectors, int length) {
  const int count = (length + Entries::lanes - 1) / Entries::lanes;
  vectors[count - 1].pad_from(length - (count - 1) * Entries::lanes);
  for (int i = 0; i < count; ++i) {
    vectors[i] = sort_lanes(vectors[i], length);
  }
  for (int half = 1; half < count; half *= 2) {
    order_vectors<true>(vectors, count, half);
    for (int distance = half / 2; distance > 0; distance /= 2) {
      order_vectors<false>(vectors, count, distance);
    }
    for (int i = 0; i < count; ++i) {
      vectors[i] = merge_lanes<Entries::lanes / 2>(vectors[i]);
    }
  }
}

// Signed integers of the same size in the same order, with one zero and one NaN, which is last.
template <class V>
RABBET_FUNCTION auto ordered_bits(V value) {
  if constexpr (is_float<ElementOf<V>>) {
    using Integer = typename Choose<has_f32<V>, i32, i64>::Type;
    const auto size = (Like<Integer, V>)magnitude(value);
    return value != value ? splat<Like<Integer, V>>(highest<Integer>()) : value < 0 ? -size : size;
  } else {
    return value;
  }
}

}  // namespace rabbet::cpu

namespace rabbet::op {

// A program that sorts holds 64-bit columns, so each of its runs lies within one vector of entries.
template <class Key, bool descending>
struct Sorter {
  using Packed = cpu::PackedEntries<typename Choose<(sizeof(Key) < 4), i32, i64>::Type>;
  using Entries = typename Choose<sizeof(Key) == 8, cpu::WideEntries, Packed>::Type;
  static constexpr unsigned lanes = Entries::lanes;
  static constexpr int longest_row = 1 << (sorted_column_bits - (sizeof(Key) == 8 ? 1 : 0));

  Entries vectors[longest_row / lanes];
};

template <class Site, class Key, bool descending, class T, int width>
RABBET_FUNCTION void enter(const Site& site, Sorter<Key, descending>& sorter, Lanes<T, width> run) {
  auto keys = cpu::ordered_bits(run.vector);
  if constexpr (is_narrow_float<Key>) {
    keys >>= sorted_column_bits;  // these bits of an f32 are 0 in every narrow float
  }
  sorter.vectors[site.column / sorter.lanes].set(site.column % sorter.lanes,
                                                 descending ? ~keys : keys, site.column);
}

template <class Site, class Key, bool descending>
RABBET_FUNCTION void sort(const Site& site, Sorter<Key, descending>& sorter) {
  cpu::sort_entries(sorter.vectors, Site::Program::columns(site.arguments));
}

template <class Site, class Key, bool descending>
RABBET_FUNCTION auto sorted_column(const Site& site, const Sorter<Key, descending>& sorter) {
  using Columns = Lanes<i64, Site::width>;
  const auto& entries = sorter.vectors[site.column / sorter.lanes];
  const Columns found{entries.template columns_from<Site::width>(site.column % sorter.lanes)};
  return Columns{cpu::inside(site, found, cpu::Vector<i64, Site::width>{})};
}

}  // namespace rabbet::op
