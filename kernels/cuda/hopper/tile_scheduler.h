// The tile scheduler of persistent CTAs, whose tiles follow from the shapes alone.
//
// A *cluster tile* is the tiles that the CTAs of one cluster take at one time. The parts stand side
// by side as one wide matrix of those. It is rasterised in *bands* of a few rows, column by column,
// so that the tiles in flight form a rough square and find their operands in L2. Every other band
// goes backwards, to start where the one before it ended.
#pragma once

#include "cuda/hopper/config.h"
#include "cuda/tile.h"

namespace rabbet::hopper {

template <class Config, class Arguments>
class StaticTileScheduler {
 public:
  RABBET_FUNCTION StaticTileScheduler(const Arguments& arguments, int k_blocks)
      : arguments_(arguments), k_blocks_(k_blocks) {
    for_each(typename Config::Parts{}, [&](auto part) {
      using Program = typename decltype(part)::Program;
      batches_ = Program::batches(arguments);
      rows_ = divide_up(Program::rows(arguments), tiling.rows * tiling.cluster_rows);
      columns_ += columns_of(part);
    });
  }

  // Every thread calls this before the CTA's first barrier.
  RABBET_FUNCTION static void prepare(const Arguments& /*arguments*/, int /*k_blocks*/) {}

  // This cluster takes first(), then after() of that, and so on while exists().
  RABBET_FUNCTION static unsigned first() { return blockIdx.x / Grid::size; }
  RABBET_FUNCTION static unsigned after(unsigned cluster_tile, unsigned count = 1) {
    return cluster_tile + count * (gridDim.x / Grid::size);
  }
  RABBET_FUNCTION bool exists(unsigned cluster_tile) const {
    return cluster_tile < batches_ * rows_ * columns_;
  }

  // The K blocks of a cluster tile, at least one. The first tile that does not exist has some too.
  RABBET_FUNCTION KRange k_range(unsigned /*cluster_tile*/) const { return {0, k_blocks_}; }

  // Calls f(part, tile) with this CTA's tile, which may lie outside the matrix.
  template <class F>
  RABBET_FUNCTION void visit(unsigned cluster_tile, F f) const {
    const unsigned batch = batches_ == 1 ? 0 : cluster_tile / (rows_ * columns_);
    rasterise(cluster_tile - batch * rows_ * columns_, rows_, [&](auto part, int row, int column) {
      f(part, Tile{static_cast<int>(batch), row, column});
    });
  }

 protected:
  static constexpr Tiling tiling = Config::tiling;
  static constexpr int band_rows = tiling.band();
  using Grid = ClusterGrid<tiling.cluster_rows, tiling.cluster_columns>;

  RABBET_FUNCTION static unsigned divide_up(unsigned a, unsigned b) { return (a + b - 1) / b; }

  // Changes no coordinate, but lets the compiler divide offsets as if they had no sign.
  RABBET_FUNCTION static int known_small(int coordinate) { return coordinate & (1 << 30) - 1; }

  template <class Part>
  RABBET_FUNCTION unsigned columns_of(Part) const {
    return divide_up(Part::Program::columns(arguments_), Part::plan.width * tiling.cluster_columns);
  }

  // Calls f(part, row, column) for a cluster tile of a matrix that has `rows` of them.
  template <class F>
  RABBET_FUNCTION void rasterise(unsigned cluster_tile, unsigned rows, F f) const {
    const unsigned band = cluster_tile / (band_rows * columns_);
    const unsigned in_band = cluster_tile - band * band_rows * columns_;

    const unsigned last_height = (rows - 1) % band_rows + 1;
    const bool is_last = (band + 1) * band_rows >= rows;
    const unsigned along = is_last ? in_band / last_height : in_band / band_rows;
    const unsigned down = in_band - along * (is_last ? last_height : band_rows);
    const int row = (band * band_rows + down) * tiling.cluster_rows + Grid::row();
    dispatch(typename Config::Parts{}, row * tiling.rows,
             band % 2 == 0 ? along : columns_ - 1 - along, f);
  }

  // Finds the part in which a column of cluster tiles lies.
  template <class F, class Part, class... Later>
  RABBET_FUNCTION void dispatch(List<Part, Later...>, int row, unsigned wide_column, F& f) const {
    if (sizeof...(Later) == 0 || wide_column < columns_of(Part{})) {
      const int column = wide_column * tiling.cluster_columns + Grid::column();
      f(Part{}, known_small(row), known_small(column * Part::plan.width));
    } else if constexpr (sizeof...(Later) > 0) {
      dispatch(List<Later...>{}, row, wide_column - columns_of(Part{}), f);
    }
  }

  const Arguments& arguments_;
  int k_blocks_;
  unsigned batches_ = 1, rows_ = 1, columns_ = 0;  // counted in cluster tiles
};

}  // namespace rabbet::hopper
