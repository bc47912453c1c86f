// The routines for bf16 on processors with AVX512-BF16, which multiply two values of K at once.
//
// A *pair* is a u32 that holds two consecutive values of K, the first in its low half. An odd K
// ends with a zero in both operands. The instructions take subnormal numbers for zero.
#pragma once

#include "cpu/product.h"

namespace rabbet::cpu {

using Pairs = FullVector<u32>;
inline constexpr int pair_lanes = full_width<u32>;

struct PairedProducts {
  using Element = u32;
  using Sum = f32;

  RABBET_FUNCTION static FullVector<f32> add_to(FullVector<f32> sums, Pairs a, Pairs b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

// Packs weights at the start of their row of scores, behind those that are still to be read.
struct WeightsInPairs {
  template <class V>
  RABBET_FUNCTION static void write_weights(f32* row, Count key, V first, V second) {
    Pairs pairs;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
    write(row + key / 2, pairs);
  }
};

// The pair of one column of a block whose rows are K.
RABBET_FUNCTION u32 pair_at(const Block& from, Count pair, Count column) {
  const u16* first =
      static_cast<const u16*>(from.data) + 2 * pair * from.row_stride + column * from.column_stride;
  return *first | (2 * pair + 1 < from.rows ? u32{first[from.row_stride]} << 16 : 0);
}

// For columns that are contiguous, and so hold pairs already. They have at least a vector of them.
inline void transpose_pairs(const Block& from, u32* to, Count stride) {
  const Count pairs = from.rows / 2;
  for (Count column = 0; column < from.columns; column += pair_lanes) {
    for (Count start = 0; start < pairs; start += pair_lanes) {
      const Count pair = smaller(start, pairs - pair_lanes);
      const u16* source =
          static_cast<const u16*>(from.data) + 2 * pair + column * from.column_stride;
      Pairs square[pair_lanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < pair_lanes; ++lane) {
        square[lane] = column + lane < from.columns ? read<Pairs>(source) : Pairs{};
        source += from.column_stride;
      }
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < pair_lanes; ++lane) {
        write(to + (pair + lane) * stride + column, square[lane]);
      }
    }
  }
}

// Writes a block whose rows are K as half as many rows of pairs.
inline void pair_rows(const Block& block, void* destination, Count stride) {
  using Halves = Vector<u16, pair_lanes>;
  const Block from = block;
  auto* to = static_cast<u32*>(destination);
  Count pair = 0;
  if (from.row_stride == 1 && from.rows >= 2 * pair_lanes) {
    transpose_pairs(from, to, stride);
    pair = from.rows / 2;
  }
  for (; 2 * pair < from.rows; ++pair) {
    const u16* low = static_cast<const u16*>(from.data) + 2 * pair * from.row_stride;
    const bool is_dense = from.column_stride == 1 && 2 * pair + 1 < from.rows;
    Count column = 0;
    for (; is_dense && column + pair_lanes <= from.columns; column += pair_lanes) {
      write(to + pair * stride + column,
            convert<u32>(read<Halves>(low + column)) |
                convert<u32>(read<Halves>(low + from.row_stride + column)) << 16);
    }
    if (from.columns % pair_lanes != 0) {
      write(to + pair * stride + (from.columns & -pair_lanes), Pairs{});
    }
    for (; column < from.columns; ++column) {
      to[pair * stride + column] = pair_at(from, pair, column);
    }
  }
}

// Writes a block whose columns are K as rows of half as many pairs.
inline void pair_columns(const Block& block, void* destination, Count stride) {
  const Block turned{block.data, block.columns, block.rows, block.column_stride, block.row_stride};
  const Count dense_end = block.column_stride == 1 ? block.columns / 2 & -pair_lanes : 0;
  for (Count row = 0; row < turned.columns; ++row) {
    const u16* source = static_cast<const u16*>(turned.data) + row * turned.column_stride;
    u32* to = static_cast<u32*>(destination) + row * stride;
    Count pair = 0;
    for (; pair < dense_end; pair += pair_lanes) {
      write(to + pair, read<Pairs>(source + 2 * pair));
    }
    for (; 2 * pair < turned.rows; ++pair) {
      to[pair] = pair_at(turned, pair, row);
    }
  }
}

template <int vectors>
constexpr ProductRoutines paired_routines = {.multiply = multiply<PairedProducts, vectors>,
                                             .weigh = weigh<f32, WeightsInPairs>,
                                             .pair_rows = pair_rows,
                                             .pair_columns = pair_columns};

}  // namespace rabbet::cpu
