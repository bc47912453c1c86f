// Running reductions, and merging those of different threads in a fixed order.
//
// The target first defines op::infinity, scalar::min, scalar::max, and `exchange` for a scalar.
#pragma once

#include "common/gpu/arithmetic.h"
#include "common/gpu/combine.h"

namespace rabbet {
namespace op {

template <class T, bool highest>
RABBET_FUNCTION T extreme() {
  if constexpr (is_float<T>) {
    return highest ? infinity<T>() : -infinity<T>();
  } else if constexpr (is_same<T, boolean> || is_same<T, u8>) {
    return static_cast<T>(highest ? 255 : 0);
  } else {
    constexpr T top = ~0ULL >> (65 - 8 * sizeof(T));
    return highest ? top : -top - 1;
  }
}

// The state of one reduction over some of a group's elements.
template <Reduction kind, class T, bool = kind == Reduction::argmax || kind == Reduction::argmin>
struct Partial {
  T value;

  RABBET_FUNCTION static Partial identity() {
    if constexpr (kind == Reduction::sum || kind == Reduction::product) {
      return {static_cast<T>(kind == Reduction::product)};
    } else {
      return {extreme<T, kind == Reduction::min>()};
    }
  }

  RABBET_FUNCTION Partial with(Partial other) const {
    return {scalar::combine<kind>(value, other.value)};
  }

  RABBET_FUNCTION T result() const { return value; }
};

template <Reduction kind, class T>
struct Partial<kind, T, true> {
  T value;
  i64 position;

  RABBET_FUNCTION static Partial identity() {
    return {extreme<T, kind == Reduction::argmin>(), extreme<i64, true>()};
  }

  // NaN wins, and the first position wins a tie.
  RABBET_FUNCTION Partial with(Partial other) const {
    const bool is_nan = value != value;
    const bool other_is_nan = other.value != other.value;
    const bool beyond = kind == Reduction::argmax ? other.value > value : other.value < value;
    const bool tie = (other.value == value) | (is_nan & other_is_nan);
    const bool wins = beyond | (other_is_nan & !is_nan) | (tie & (other.position < position));
    return {wins ? other.value : value, wins ? other.position : position};
  }

  RABBET_FUNCTION i64 result() const { return position; }
};

// Along columns a run's lanes belong to one group; along rows each to a group of its own.
template <Reduction kind, class T, int width, Axis axis>
struct Total {
  using Slot = Partial<kind, T>;
  static constexpr int slots = axis == Axis::row ? width : 1;
  Slot slot[slots];

  RABBET_FUNCTION Total() {
#pragma unroll
    for (int i = 0; i < slots; ++i) {
      slot[i] = Slot::identity();
    }
  }

  // Takes in the first `inside` lanes, with their positions for an argmax or argmin.
  template <class V, class... Positions>
  RABBET_FUNCTION void add(int inside, const V& values, const Positions&... positions) {
    Slot taken[width];
#pragma unroll
    for (int i = 0; i < width; ++i) {
      taken[i] = i < inside ? Slot{lane(values, i), lane(positions, i)...} : Slot::identity();
    }
#pragma unroll
    for (int half = width / 2; half >= slots; half /= 2) {
#pragma unroll
      for (int i = 0; i < half; ++i) {
        taken[i] = taken[i].with(taken[i + half]);
      }
    }
#pragma unroll
    for (int i = 0; i < slots; ++i) {
      slot[i] = slot[i].with(taken[i]);
    }
  }

  RABBET_FUNCTION void merge(const Total& other) {
#pragma unroll
    for (int i = 0; i < slots; ++i) {
      slot[i] = slot[i].with(other.slot[i]);
    }
  }
};

template <Reduction kind, class T, int width, Axis axis>
RABBET_FUNCTION auto result(const Total<kind, T, width, axis>& total) {
  if constexpr (axis == Axis::row) {
    Lanes<decltype(total.slot[0].result()), width> results;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      results.lane[i] = total.slot[i].result();
    }
    return results;
  } else {
    return total.slot[0].result();
  }
}

// A bit for each lane.
struct LaneBits {
  unsigned bits;

  RABBET_FUNCTION LaneBits with(LaneBits other) const { return {bits | other.bits}; }
};

// `any` or `all` down the columns. One word notes the lanes that have met a true or a false.
template <Reduction kind, int width>
requires(kind == Reduction::max ||
         kind == Reduction::min) struct Total<kind, boolean, width, Axis::row> {
  static constexpr bool sought = kind == Reduction::max;
  static constexpr int slots = 1;
  LaneBits slot[slots] = {};

  template <class V>
  RABBET_FUNCTION void add(int inside, const V& values) {
    unsigned bits = 0;
    unsigned taken = 0;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      bits |= lane(values, i) ? 1U << i : 0;
      taken |= i < inside ? 1U << i : 0;
    }
    slot[0].bits |= (sought ? bits : ~bits) & taken;
  }

  RABBET_FUNCTION void merge(const Total& other) {
    slot[0] = slot[0].with(other.slot[0]);
  }
};

template <Reduction kind, int width>
requires(kind == Reduction::max || kind == Reduction::min) RABBET_FUNCTION
    Lanes<boolean, width> result(const Total<kind, boolean, width, Axis::row>& total) {
  Lanes<boolean, width> results;
#pragma unroll
  for (int i = 0; i < width; ++i) {
    results.lane[i] = (total.slot[0].bits >> i & 1) == total.sought;
  }
  return results;
}

}  // namespace op

RABBET_FUNCTION op::LaneBits exchange(op::LaneBits lanes, int mask) {
  return {exchange(lanes.bits, mask)};
}

template <Reduction kind, class T, bool indexed>
RABBET_FUNCTION op::Partial<kind, T, indexed> exchange(op::Partial<kind, T, indexed> partial,
                                                       int mask) {
  if constexpr (indexed) {
    return {exchange(partial.value, mask), exchange(partial.position, mask)};
  } else {
    return {exchange(partial.value, mask)};
  }
}

// Merges a program's Totals of one sweep with others, such as a copy in shared memory.
template <class Totals>
RABBET_FUNCTION void merge(Totals& totals, const Totals& others) {
  if constexpr (Totals::count > 0) {
    Totals copy = others;
    totals.each([](auto& total, const auto& other) { total.merge(other); }, copy);
  }
}

// Merges the Totals of `count` lanes that lie `stride` apart, both powers of two. Each of them ends
// with the same bits. The whole warp or sub-group calls it.
template <int count, int stride = 1, class Totals>
RABBET_FUNCTION void merge_across_lanes(Totals& totals) {
  if constexpr (Totals::count > 0) {
    totals.each([](auto& total) {
#pragma unroll
      for (int mask = stride; mask < count * stride; mask *= 2) {
#pragma unroll
        for (int i = 0; i < total.slots; ++i) {
          total.slot[i] = total.slot[i].with(exchange(total.slot[i], mask));
        }
      }
    });
  }
}

}  // namespace rabbet
