// Running totals. Along columns a run is scanned across its lanes, so that only one operation for
// each run waits for the run before it.
#pragma once

#include "cpu/maths.h"
#include "cpu/totals.h"

namespace rabbet::cpu {

template <class V>
RABBET_FUNCTION V log_add_exp(V a, V b) {
  const V term = exp(a == b ? V{} : -magnitude(a - b));  // equal infinities have no difference
  // log1p(term), from the logarithm of the rounded sum and what the rounding lost.
  const V sum = 1 + term;
  return larger(a, b) + (in_f64<wide_log>(sum) + (term - (sum - 1)) / sum);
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
    return log_add_exp(earlier, later);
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
};

// Lanes outside the space come after all others of their group, and so need no mask.
template <class Site, Scan kind, class T, int width, Axis axis>
RABBET_FUNCTION Lanes<T, width> scan(const Site&, RunningTotal<kind, T, width, axis>& total,
                                     Lanes<T, width> run) {
  if constexpr (axis == Axis::row) {
    total.value = cpu::extend<kind>(total.value, run.vector);
    return {total.value};
  } else {
    constexpr cpu::AllLanes<width> lanes;
    const auto nothing = RunningTotal<kind, T, width, axis>{}.value;
    const auto within = cpu::scan_lanes<kind, 1>(run.vector, nothing, lanes);
    const auto totals = cpu::extend<kind>(total.value, within);
    if constexpr (kind == Scan::logcumsumexp) {
      total.value = cpu::spread_last_lane(totals, lanes);
    } else {
      total.value = cpu::extend<kind>(total.value, cpu::spread_last_lane(within, lanes));
    }
    return {totals};
  }
}

}  // namespace rabbet::op
