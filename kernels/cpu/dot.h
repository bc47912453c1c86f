// Multiplies a few rows by weights that run along K, as dot products, with no packing.
//
// `Weights` is the transposed right operand, stored or computed. It has `rows()` and `k()`, and
// `row(number)` gives a `Row` to read from. `read(row, k)` gives a vector of `Values`, which
// `add_to(sums, left, values)` multiplies, and `prefetch(row, k)` asks for a later one. What
// is left after the whole steps comes from `read_rest(row, k)`, padded with zeros to a vector.
#pragma once

#include "cpu/calls.h"
#include "cpu/vector.h"

namespace rabbet::cpu {

// One core draws the most from memory when it reads this many rows of weights at once.
inline constexpr int weight_streams = 8;

// How far ahead a row of weights is prefetched into the first-level cache.
inline constexpr int weight_bytes_ahead = 512;

// The register tiles of dot products.
struct DotTiles {
  int tallest;       // rows of the left, a power of two
  int sums;          // in the tallest tile
  int widest;        // rows of the weights
  int runs_in_step;  // consecutive vectors of K in one turn of the loop, which prefetches once

  constexpr int columns(int rows) const { return sums / rows < widest ? sums / rows : widest; }
};

// Weights that must be converted or computed are bound by that work and not by memory. So each
// serves more rows of the left, and two runs may share a load.
inline constexpr DotTiles converting_tiles = {4, vector_bytes == 64 ? 16 : 8, 4, 2};

// Multiplies `rows` rows of the left by `columns` rows of the weights. Where those reach past the
// weights' last row, that row is repeated. The rows of `out` have room for whole vectors.
template <int rows, int columns, int runs_in_step, class Weights, class T>
__attribute__((noinline)) void dot_tile(const Block& left, const Weights& weights, Count row,
                                        Count column, T* out, Count out_stride) {
  using V = typename Weights::Values;
  using Row = typename Weights::Row;
  constexpr int width = lanes_of<V>;
  const T* lefts = static_cast<const T*>(left.data) + row * left.row_stride;
  const Count last = weights.rows() - 1;
  Row rights[columns];
  V sums[rows][columns] = {};
#pragma GCC unroll 8
  for (int j = 0; j < columns; ++j) {
    rights[j] = weights.row(smaller(column + j, last));
  }

  const auto add = [&](int j, Count k, V loaded) RABBET_INLINE_LAMBDA {
#pragma GCC unroll 4
    for (int i = 0; i < rows; ++i) {
      sums[i][j] = Weights::add_to(sums[i][j], read<V>(lefts + i * left.row_stride + k), loaded);
    }
  };
  constexpr int step = runs_in_step * width;
  const Count steps = weights.k() / step;
  for (Count k = steps * step; k < weights.k(); k += width) {
#pragma GCC unroll 8
    for (int j = 0; j < columns; ++j) {
      add(j, k, weights.read_rest(rights[j], k));
    }
  }
  for (Count number = 0; number < steps; ++number) {
#pragma GCC unroll 8
    for (int j = 0; j < columns; ++j) {
      weights.prefetch(rights[j], number * step);
#pragma GCC unroll 2
      for (int run = 0; run < runs_in_step; ++run) {
        // From an `or`, a compiler sees that the runs have the same quotients, and so scales.
        add(j, number * step + run * width, weights.read(rights[j], number * step | run * width));
      }
    }
  }

  constexpr int together = columns < width ? columns : width;
#pragma GCC unroll 4
  for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < columns; j += together) {
      sum_lanes_of_each<together, width / 2>(sums[i] + j, AllLanes<width>{});
      if (column + j <= last) {
        write_first(out + (row + i) * out_stride + column + j, sums[i][j], together);
      }
    }
  }
}

// Covers the rows from this one on with tiles this tall, and the rest with shorter ones.
template <DotTiles tiles, int rows, class Weights, class T>
RABBET_FUNCTION void dot_rows(const Block& left, const Weights& weights, Count row, Count column,
                              T* out, Count out_stride) {
  constexpr int columns = tiles.columns(rows);
  for (; row + rows <= left.rows; row += rows) {
    for (Count first = column; first < column + tiles.widest; first += columns) {
      dot_tile<rows, columns, tiles.runs_in_step>(left, weights, row, first, out, out_stride);
    }
  }
  if constexpr (rows > 1) {
    dot_rows<tiles, rows / 2>(left, weights, row, column, out, out_stride);
  }
}

// out[i, j] = the dot product of row i of `left` and row j of the weights.
template <DotTiles tiles, class Weights, class T>
RABBET_FUNCTION void dot(const Block& left, const Weights& weights, T* out, Count out_stride) {
  for (Count column = 0; column < weights.rows(); column += tiles.widest) {
    dot_rows<tiles, tiles.tallest>(left, weights, 0, column, out, out_stride);
  }
}

}  // namespace rabbet::cpu
