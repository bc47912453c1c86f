// Running totals over a team of cuda/reduction.h, whose threads hold consecutive runs of a group.
// `Site::Team` is the skeleton's Config, and the whole CTA makes each call together.
#pragma once

#include "cuda/direct_site.h"

namespace rabbet {

// Room for each thread to leave a value of up to `bytes`. Its users start with a barrier.
template <int threads, int bytes>
RABBET_FUNCTION void* exchange_memory() {
  __shared__ alignas(16) char memory[threads * bytes];
  return memory;
}

// The value in another lane of the warp. The whole warp calls it.
template <class T>
RABBET_FUNCTION T from_lane(T value, int lane) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_sync(~0U, static_cast<int>(value), lane));
  } else {
    return __shfl_sync(~0U, value, lane);
  }
}

template <Scan kind, class T>
struct ScanSteps {
  static constexpr int warp = 32;

  RABBET_FUNCTION static T nothing() {
    if constexpr (kind == Scan::cumsum || kind == Scan::cumprod) {
      return static_cast<T>(kind == Scan::cumprod);
    } else {
      return op::extreme<T, kind == Scan::cummin>();
    }
  }

  RABBET_FUNCTION static T extend(T earlier, T later) {
    if constexpr (kind == Scan::cumsum) {
      return scalar::add(earlier, later);
    } else if constexpr (kind == Scan::cumprod) {
      return scalar::mul(earlier, later);
    } else if constexpr (kind == Scan::cummax) {
      return scalar::max(later, earlier);
    } else if constexpr (kind == Scan::cummin) {
      return scalar::min(later, earlier);
    } else {
      // Equal infinities have no difference.
      const T exponent = earlier == later ? T{0} : -scalar::abs(earlier - later);
      return scalar::max(earlier, later) + scalar::log1p(scalar::exp(exponent));
    }
  }

  struct Scanned {
    T before, all;
  };

  // Scans `count` lanes that lie `stride` apart.
  template <int count, int stride>
  RABBET_FUNCTION static Scanned across_lanes(T value) {
    if constexpr (count == 1) {
      return {nothing(), value};
    } else {
      const int lane = threadIdx.x % warp;
      const int place = lane / stride % count;
#pragma unroll
      for (int distance = 1; distance < count; distance *= 2) {
        const T extended = extend(from_lane(value, lane - distance * stride), value);
        value = place >= distance ? extended : value;
      }
      const T before = from_lane(value, lane - stride);
      return {place > 0 ? before : nothing(), from_lane(value, lane | (count - 1) * stride)};
    }
  }

  // Scans a team whose threads are neighbours.
  template <class Team>
  RABBET_FUNCTION static Scanned across_neighbours(T value) {
    constexpr int warps = Team::team / warp;
    const Scanned in_warp = across_lanes<(warps > 0 ? warp : Team::team), 1>(value);
    if constexpr (warps <= 1) {
      return in_warp;
    } else {
      T* of_warp = static_cast<T*>(exchange_memory<Team::threads / warp, 8>());
      const int own = threadIdx.x / warp;
      __syncthreads();
      if (threadIdx.x % warp == 0) {
        of_warp[own] = in_warp.all;
      }
      __syncthreads();
      const Scanned in_team =
          across_lanes<warps, 1>(of_warp[own / warps * warps + threadIdx.x % warps]);
      return {extend(from_lane(in_team.before, own % warps), in_warp.before), in_team.all};
    }
  }

  // Scans each lane of a run over a team whose threads are spaced, and hold a row each.
  template <class Team, int width>
  RABBET_FUNCTION static void across_spaced(const op::Lanes<T, width>& run,
                                            Scanned (&scanned)[width]) {
    constexpr int spacing = Team::threads / Team::team;
    constexpr int in_warp = spacing < warp ? warp / spacing : 1;
    constexpr int holders = Team::team / in_warp;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      scanned[i] = across_lanes<in_warp, spacing>(run.lane[i]);
    }
    if constexpr (holders > 1) {
      auto* slots = static_cast<T(*)[width]>(exchange_memory<holders * spacing, 16 * width>());
      const int in_team = threadIdx.x / spacing;
      const int team = threadIdx.x % spacing;
      __syncthreads();
      if (in_team % in_warp == 0) {
#pragma unroll
        for (int i = 0; i < width; ++i) {
          slots[in_team / in_warp * spacing + team][i] = scanned[i].all;
        }
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < width; ++i) {
        T before = nothing();
        T all = slots[team][i];
#pragma unroll(holders <= 8 ? holders : 1)
        for (int holder = 1; holder < holders; ++holder) {
          before = holder == in_team / in_warp ? all : before;
          all = extend(all, slots[holder * spacing + team][i]);
        }
        scanned[i] = {extend(before, scanned[i].before), all};
      }
    }
  }
};

namespace op {

template <Scan kind, class T, int width, Axis axis>
struct RunningTotal {
  Lanes<T, axis == Axis::row ? width : 1> value =
      lanes<(axis == Axis::row ? width : 1)>(ScanSteps<kind, T>::nothing());
};

// Lanes outside the space come after all others of their group, and so need no mask.
template <class Site, Scan kind, class T, int width, Axis axis>
RABBET_FUNCTION Lanes<T, width> scan(const Site&, RunningTotal<kind, T, width, axis>& total,
                                     Lanes<T, width> run) {
  using Steps = ScanSteps<kind, T>;
  static_assert(Site::Team::cluster == 1);
  if constexpr (axis == Axis::row) {
    typename Steps::Scanned scanned[width];
    Steps::template across_spaced<typename Site::Team>(run, scanned);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      T& so_far = total.value.lane[i];
      run.lane[i] = Steps::extend(so_far, Steps::extend(scanned[i].before, run.lane[i]));
      so_far = Steps::extend(so_far, scanned[i].all);
    }
  } else {
#pragma unroll
    for (int i = 1; i < width; ++i) {
      run.lane[i] = Steps::extend(run.lane[i - 1], run.lane[i]);
    }
    const auto scanned =
        Steps::template across_neighbours<typename Site::Team>(run.lane[width - 1]);
    T& so_far = total.value.lane[0];
    const T before = Steps::extend(so_far, scanned.before);
    so_far = Steps::extend(so_far, scanned.all);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      run.lane[i] = Steps::extend(before, run.lane[i]);
    }
  }
  return run;
}

}  // namespace op
}  // namespace rabbet
