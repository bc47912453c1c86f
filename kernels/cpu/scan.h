// Running totals. Along columns a run is scanned across its lanes, so that only one operation for
// each run waits for the run before it.
#pragma once

#include "cpu/maths.h"
#include "cpu/totals.h"

namespace rabbet::cpu {

// How far log(exp(a) + exp(b)) lies above the larger of the two.
template <class V>
RABBET_FUNCTION V log_sum_excess(V a, V b) {
  const V term = exp(a == b ? V{} : -magnitude(a - b));  // equal infinities have no difference
  // log1p(term), from the logarithm of the rounded sum and what the rounding lost.
  const V sum = 1 + term;
  return log(sum) + (term - (sum - 1)) / sum;
}

// The reduction that has the same identity, and but for logcumsumexp the same operation.
constexpr Reduction reduction_of(Scan kind) {
  switch (kind) {
    case Scan::cumsum:
      return Reduction::sum;
    case Scan::cumprod:
      return Reduction::product;
    case Scan::cummin:
      return Reduction::min;
    default:
      return Reduction::max;
  }
}

template <Scan kind, class V>
RABBET_FUNCTION V extend(V earlier, V later) {
  if constexpr (kind == Scan::logcumsumexp) {
    return larger(earlier, later) + log_sum_excess(earlier, later);
  } else {
    return combine<reduction_of(kind)>(earlier, later);
  }
}

template <Scan kind, int distance, class V, int... lane>
RABBET_FUNCTION V scan_lanes(V value, V nothing, LaneList<lane...> lanes) {
  constexpr int count = sizeof...(lane);
  if constexpr (distance >= count) {
    return value;
  } else {
    const V earlier = shuffle<(count + lane - distance)...>(nothing, value);
    return scan_lanes<kind, 2 * distance>(extend<kind>(earlier, value), nothing, lanes);
  }
}

template <class V, int... lane>
RABBET_FUNCTION V spread_last_lane(V value, LaneList<lane...>) {
  return shuffle<(lane * 0 + lanes_of<V> - 1)...>(value, value);
}

}  // namespace rabbet::cpu

namespace rabbet::op {

template <Scan kind, class T, int width, Axis axis>
struct RunningTotal {
  using V = cpu::Vector<cpu::Held<T>, width>;
  V value = cpu::splat<V>(cpu::identity<cpu::reduction_of(kind), T>());
  // What rounding took from a logcumsumexp, whose late terms each add only a few last places.
  V lost = {};

  RABBET_FUNCTION void add(V later) {
    if constexpr (kind == Scan::logcumsumexp) {
      const V larger = cpu::larger(value, later);
      const V excess = cpu::log_sum_excess(value, later) + (later < value ? lost : V{});
      value = larger + excess;
      lost = excess - (value - larger);
      lost = lost == lost ? lost : V{};  // it is NaN after an infinity
    } else {
      value = cpu::extend<kind>(value, later);
    }
  }
};

// Lanes outside the space come after all others of their group, and so need no mask.
template <class Site, Scan kind, class T, int width, Axis axis>
RABBET_FUNCTION Lanes<T, width> scan(const Site&, RunningTotal<kind, T, width, axis>& total,
                                     Lanes<T, width> run) {
  if constexpr (axis == Axis::row) {
    total.add(run.vector);
    return {total.value};
  } else {
    constexpr cpu::AllLanes<width> lanes;
    const auto nothing = RunningTotal<kind, T, width, axis>{}.value;
    const auto within = cpu::scan_lanes<kind, 1>(run.vector, nothing, lanes);
    auto each = total;
    each.add(within);
    if constexpr (kind == Scan::logcumsumexp) {
      total = {cpu::spread_last_lane(each.value, lanes), cpu::spread_last_lane(each.lost, lanes)};
    } else {
      total.add(cpu::spread_last_lane(within, lanes));
    }
    return {each.value};
  }
}

}  // namespace rabbet::op
