// Where a warp and its threads stand in a tile. A warp works on one strip of rows at a time.
#pragma once

#include "cuda/direct_site.h"
#include "cuda/epilogue/config.h"
#include "cuda/instructions.h"
#include "cuda/tile.h"

namespace rabbet::epilogue {

// The sizes of strips and panels under a kernel's Geometry, and the places of a thread's runs.
template <class Config>
struct Fragments {
  static constexpr Geometry geometry = Config::geometry;
  static constexpr FragmentLayout layout = geometry.layout;
  static constexpr bool are_mma = layout == mma_layout;
  static constexpr int run_stride = layout.run_stride();
  static constexpr int strip_rows = layout.strip_rows();
  static constexpr int panel_rows = layout.panel_rows();
  static constexpr int warpgroup_rows = geometry.panels * panel_rows;
  static constexpr int chunk = Config::memory.chunk > 0 ? Config::memory.chunk : run_stride;
  using Grid = ClusterGrid<geometry.cluster_rows, geometry.cluster_columns>;

  // How many runs a thread holds of this many columns of a strip.
  template <int columns>
  static constexpr int runs = columns / run_stride* layout.thread_rows;

  // Where this thread's `run`th run starts within a strip. Runs count down the strip first.
  RABBET_FUNCTION static int row_of_run(int run) {
    constexpr int lane_rows = warp_threads / layout.row_lanes;
    return (lane_number() / layout.row_lanes + run % layout.thread_rows * lane_rows) *
           layout.row_step;
  }
  RABBET_FUNCTION static int column_of_run(int run) {
    return lane_number() % layout.row_lanes * layout.run_width +
           run / layout.thread_rows * run_stride;
  }
};

template <class Part, class A>
inline constexpr Route route_of = Part::routes[A::id];

// Some elements of a part's space, named by the first of them. `down` and `along` count from there.
template <class Part, class Arguments>
struct Strip {
  using Program = typename Part::Program;

  const Arguments& arguments;
  int batch, row, column;
  int end_row = 0;  // as in a Tile

  RABBET_FUNCTION Strip moved(int down, int along) const {
    return {arguments, batch, row + down, column + along, end_row};
  }

  RABBET_FUNCTION auto rows() const {
    return Part::plan.has_row_segments ? end_row : Program::rows(arguments);
  }

  RABBET_FUNCTION bool has_row(int down) const {
    return !Part::plan.ragged_rows || row + down < rows();
  }
  RABBET_FUNCTION bool has_column(int along) const {
    return !Part::plan.ragged_columns || column + along < Program::columns(arguments);
  }
  RABBET_FUNCTION bool has(int down, int along) const { return has_row(down) & has_column(along); }

  // How many elements of the run that starts there lie inside the space.
  template <int width>
  RABBET_FUNCTION int count_inside(int down, int along) const {
    int count = 1;
#pragma unroll
    for (int i = 1; i < width; ++i) {
      count = !Part::plan.ragged_runs || has_column(along + i) ? i + 1 : count;
    }
    return has(down, along) ? count : 0;
  }

  template <class A>
  RABBET_FUNCTION typename A::Type* address(int down, int along) const {
    return buffer_at<typename A::Type>(arguments, A::word) +
           A::offset(arguments, batch, row + down, column + along);
  }

  // The same address, as a distance from the first element's, which is a constant if the offset is
  // linear.
  template <class A>
  RABBET_FUNCTION typename A::Type* address_from_corner(int down, int along) const {
    return address<A>(0, 0) + (A::offset(arguments, batch, row + down, column + along) -
                               A::offset(arguments, batch, row, column));
  }
};

// The epilogue uses the named barriers from this one on: one for each of up to three warpgroups,
// and one for all that share a tile.
inline constexpr int first_named_barrier = 4;
inline constexpr int warpgroup_barrier = first_named_barrier;
inline constexpr int tile_barrier = first_named_barrier + 3;

}  // namespace rabbet::epilogue
