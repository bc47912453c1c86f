// Reads where a product's segments end, and numbers their tiles of rows with a warp's prefix sum.
#pragma once

#include "cuda/direct_site.h"
#include "cuda/instructions.h"
#include "cuda/segments/config.h"

namespace rabbet::segments {

// The segment with the number `count` is what lies past the last end.
struct Segment {
  int number;
  int start, end;
  int first_tile, tiles;
};

// The total of this lane's value and those of the lanes below it.
template <class Combine>
RABBET_FUNCTION int scan_lanes(int value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int below = __shfl_up_sync(~0U, value, distance);
    value = lane_number() >= distance ? combine(value, below) : value;
  }
  return value;
}

// Calls f(segment) in one lane for each segment, and for at least one more that is empty. The whole
// warp calls this. Whatever the ends hold, the segments follow one another within the extent.
//
// The loads pass the L1 cache by, so a call before `wait_for_previous_kernel` spoils no later one.
template <class Config, int tile_rows, class Arguments, class F>
RABBET_FUNCTION void for_each_segment(const Arguments& arguments, int extent, F f) {
  constexpr Plan plan = Config::segments;
  constexpr int held = (plan.count + 2 + 31) / 32;
  const volatile int* given = buffer_at<int>(arguments, plan.ends_word) + plan.ends_offset;
  const int first = lane_number() * held;

  int ends[held];
#pragma unroll
  for (int i = 0; i < held; ++i) {
    ends[i] = first + i < plan.count ? int{given[first + i]} : extent;
  }
  int latest = 0;
#pragma unroll
  for (int i = 0; i < held; ++i) {
    ends[i] = latest = ::max(latest, ::min(ends[i], extent));
  }
  latest = scan_lanes(latest, [](int a, int b) { return ::max(a, b); });
  const int below = __shfl_up_sync(~0U, latest, 1);
  const int first_start = lane_number() == 0 ? 0 : below;

  const auto tiles_between = [](int start, int end) {
    return static_cast<int>(divide_up<unsigned>(end - start, tile_rows));
  };
  int start = first_start;
  int tiles = 0;
#pragma unroll
  for (int i = 0; i < held; ++i) {
    ends[i] = ::max(ends[i], first_start);
    tiles += tiles_between(start, ends[i]);
    start = ends[i];
  }
  int first_tile = scan_lanes(tiles, [](int a, int b) { return a + b; }) - tiles;
  start = first_start;
#pragma unroll
  for (int i = 0; i < held; ++i) {
    const Segment segment{first + i, start, ends[i], first_tile, tiles_between(start, ends[i])};
    f(segment);
    start = segment.end;
    first_tile += segment.tiles;
  }
}

}  // namespace rabbet::segments
