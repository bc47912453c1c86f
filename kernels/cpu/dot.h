// Multiplies a few rows by weights that run along K, as dot products, with no packing.
//
// `Weights` is the transposed right operand, stored or computed. It has `rows()` and `k()`, and
// `row(number)` gives a `Row` to read from. `read(row, k)` gives a vector of `Values`. If `ragged`,
// K may end inside a vector, and `read_last(row, k)` gives that vector padded with zeros.
#pragma once

#include "cpu/calls.h"
#include "cpu/vector.h"

namespace rabbet::cpu {

// One core draws the most from memory when it reads this many rows of weights at once.
inline constexpr int weight_streams = 8;

// How far ahead a row of weights is prefetched into the first-level cache.
inline constexpr int weight_bytes_ahead = 512;

// Multiplies `rows` rows of the left by `columns` rows of the weights. Where those reach past the
// weights' last row, that row is repeated. The rows of `out` have room for whole vectors.
template <int rows, int columns, class Weights, class T>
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

  const auto step = [&](Count k, auto load) RABBET_INLINE_LAMBDA {
#pragma GCC unroll 8
    for (int j = 0; j < columns; ++j) {
      const V loaded = load(rights[j]);
#pragma GCC unroll 4
      for (int i = 0; i < rows; ++i) {
        sums[i][j] = multiply_add(loaded, read<V>(lefts + i * left.row_stride + k), sums[i][j]);
      }
    }
  };
  const Count whole_end = weights.k() & -width;
  if constexpr (Weights::ragged) {
    if (whole_end < weights.k()) {
      step(whole_end,
           [&](Row from) RABBET_INLINE_LAMBDA { return weights.read_last(from, whole_end); });
    }
  }
  for (Count k = 0; k < whole_end; k += width) {
    step(k, [&](Row from) RABBET_INLINE_LAMBDA { return weights.read(from, k); });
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

// out[i, j] = the dot product of row i of `left` and row j of the weights. `tallest` is how many
// rows of the left, times half of the streams, fill the registers.
template <int tallest, class Weights, class T>
RABBET_FUNCTION void dot(const Block& left, const Weights& weights, T* out, Count out_stride) {
  constexpr int half = weight_streams / 2;
  for (Count column = 0; column < weights.rows(); column += weight_streams) {
    for (Count row = 0; row < left.rows;) {
      if (row + tallest <= left.rows) {
        dot_tile<tallest, half>(left, weights, row, column, out, out_stride);
        dot_tile<tallest, half>(left, weights, row, column + half, out, out_stride);
        row += tallest;
      } else if (row + tallest / 2 <= left.rows) {
        dot_tile<tallest / 2, weight_streams>(left, weights, row, column, out, out_stride);
        row += tallest / 2;
      } else {
        dot_tile<1, weight_streams>(left, weights, row++, column, out, out_stride);
      }
    }
  }
}

}  // namespace rabbet::cpu
