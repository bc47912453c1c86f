// Sorts a short row with a bitonic network on vectors.
//
// Each merge first compares its two sorted halves from the outside in, so every comparison puts the
// smaller entry first. Entries past the row's end would then never move, and are left out.
#pragma once

#include "cpu/totals.h"

namespace rabbet::cpu {

template <class V, int... lane>
RABBET_FUNCTION V reverse_lanes(V value, LaneList<lane...>) {
  return shuffle<(lanes_of<V> - 1 - lane)...>(value, value);
}

// Compares each lane with the one whose number differs by the bits of `mask`.
template <int mask, class V, int... lane>
RABBET_FUNCTION V order_lanes(V value, LaneList<lane...>) {
  const V other = swap_lanes<mask>(value);
  return shuffle<(lane < (lane ^ mask) ? lane : lanes_of<V> + lane)...>(smaller(value, other),
                                                                        larger(value, other));
}

// The last steps of a merge, from this distance down to 1.
template <int distance, class V>
RABBET_FUNCTION V merge_lanes(V value) {
  if constexpr (distance == 0) {
    return value;
  } else {
    return merge_lanes<distance / 2>(order_lanes<distance>(value, AllLanes<lanes_of<V>>{}));
  }
}

// Sorts a vector whose lanes from `count` on are padding.
template <int span = 2, class V>
RABBET_FUNCTION V sort_lanes(V value, int count) {
  if constexpr (span <= lanes_of<V>) {
    if (span / 2 < count) {
      value = merge_lanes<span / 4>(order_lanes<span - 1>(value, AllLanes<lanes_of<V>>{}));
      return sort_lanes<2 * span>(value, count);
    }
  }
  return value;
}

// Sorts `count` items, each an integer or, if `in_vectors`, a vector that is sorted already.
template <bool in_vectors, class Item>
RABBET_FUNCTION void merge_items(Item* items, int count) {
  for (int span = 2; span / 2 < count; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      const bool mirrors = distance == span / 2;
      for (int upper = distance; upper < count; upper = (upper + 1) | distance) {
        const int lower = upper ^ (mirrors ? span - 1 : distance);
        const Item first = items[lower];
        Item second = items[upper];
        if constexpr (in_vectors) {
          // The upper half is left with its vectors reversed, which the later steps do not mind.
          second = mirrors ? reverse_lanes(second, AllLanes<lanes_of<Item>>{}) : second;
        }
        items[lower] = smaller(first, second);
        items[upper] = larger(first, second);
      }
    }
    if constexpr (in_vectors) {
      for (int i = 0; i < count; ++i) {
        items[i] = merge_lanes<lanes_of<Item> / 2>(items[i]);
      }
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

template <class Key, bool descending>
struct Sorter {
  using Entry = typename Choose<(sizeof(Key) < 4), i32,
                                typename Choose<sizeof(Key) == 4, i64, __int128>::Type>::Type;
  static constexpr int capacity = 1 << (sorted_column_bits - (sizeof(Key) == 8 ? 1 : 0));

  Sorter() {}  // leaves the entries uninitialised

  alignas(cpu::vector_bytes) Entry entries[capacity];
};

template <class Site, class Key, bool descending, class T, int width>
RABBET_FUNCTION void enter(const Site& site, Sorter<Key, descending>& sorter, Lanes<T, width> run) {
  using Entry = typename Sorter<Key, descending>::Entry;
  auto keys = cpu::ordered_bits(run.vector);
  if constexpr (is_narrow_float<Key>) {
    keys >>= sorted_column_bits;  // these bits of an f32 are 0 in every narrow float
  }
  keys = descending ? ~keys : keys;
  if constexpr (sizeof(Key) == 8) {
    for (int lane = 0; lane < width; ++lane) {
      sorter.entries[site.column + lane] =
          Entry{keys[lane]} * (1 << sorted_column_bits) + site.column + lane;
    }
  } else {
    using Entries = cpu::Vector<Entry, width>;
    const Entries wide = cpu::convert<Entry>(keys);
    cpu::write(sorter.entries + site.column,
               (Entries)(cpu::wrapping(wide) << sorted_column_bits) |
                   (cpu::lane_numbers<Entries>() + Entry(site.column)));
  }
}

template <class Site, class Key, bool descending>
RABBET_FUNCTION void sort(const Site& site, Sorter<Key, descending>& sorter) {
  using Entry = typename Sorter<Key, descending>::Entry;
  const int length = Site::Program::columns(site.arguments);
  if constexpr (sizeof(Key) == 8) {
    cpu::merge_items<false>(sorter.entries, length);
  } else {
    constexpr int lanes = cpu::vector_bytes / sizeof(Entry);
    using V = cpu::Vector<Entry, lanes>;
    V* vectors = reinterpret_cast<V*>(sorter.entries);
    const int count = (length + lanes - 1) / lanes;
    const V columns = cpu::lane_numbers<V>() + (count - 1) * lanes;
    vectors[count - 1] =
        columns < length ? vectors[count - 1] : cpu::splat<V>(cpu::highest<Entry>());
    for (int i = 0; i < count; ++i) {
      vectors[i] = cpu::sort_lanes(vectors[i], length);
    }
    cpu::merge_items<true>(vectors, count);
  }
}

template <class Site, class Key, bool descending>
RABBET_FUNCTION auto sorted_column(const Site& site, const Sorter<Key, descending>& sorter) {
  using Entry = typename Sorter<Key, descending>::Entry;
  using Columns = cpu::Vector<i64, Site::width>;
  Columns columns = {};
  if constexpr (sizeof(Key) == 8) {
    for (int lane = 0; lane < Site::width; ++lane) {
      columns[lane] = static_cast<i64>(sorter.entries[site.column + lane]);
    }
  } else {
    columns =
        cpu::convert<i64>(cpu::read<cpu::Vector<Entry, Site::width>>(sorter.entries + site.column));
  }
  const Lanes<i64, Site::width> found{columns & ((1 << sorted_column_bits) - 1)};
  return Lanes<i64, Site::width>{cpu::inside(site, found, Columns{})};
}

}  // namespace rabbet::op
