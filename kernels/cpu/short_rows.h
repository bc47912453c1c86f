// Multiplies a few rows by an operand whose short rows are read where they lie, as the values of a
// decoding step are. Such rows may be far apart, where the processor prefetches nothing by itself.
#pragma once

#include "cpu/calls.h"
#include "cpu/packing.h"

namespace rabbet::cpu {

inline constexpr int cache_line = 64;

// Up to this length, the rows of an operand that is read in place prefetch later rows.
inline constexpr int short_row_bytes = 1024;

// Enough independent sums to hide the latency of a multiply-add.
inline constexpr int short_row_sums = 8;

// Prefetches rows in the order of memory, whatever the order in which they will be read.
struct RowPrefetcher {
  const char* row;
  Count row_bytes, row_stride;
  Count offset = 0;

  template <int bytes>
  RABBET_FUNCTION void advance() {
#pragma GCC unroll 8
    for (int done = 0; done < bytes; done += cache_line) {
      __builtin_prefetch(row + offset, 0, 2);
      offset += cache_line;
      if (offset >= row_bytes) {
        offset = 0;
        row += row_stride;
      }
    }
  }
};

// Covers as many columns from this one on as it can with tiles that are `vectors` wide, and the
// rest with narrower ones. Where a tile reaches past the last row of scalars, it repeats that row.
template <int rows, int vectors, class T>
RABBET_FUNCTION void multiply_short_columns(const Multiplication& job, Count column,
                                            RowPrefetcher& prefetcher) {
  using V = FullVector<T>;
  constexpr int width = full_width<T>;
  const T* scalars[rows];
#pragma GCC unroll 4
  for (int i = 0; i < rows; ++i) {
    scalars[i] =
        static_cast<const T*>(job.scalars) + smaller<Count>(i, job.rows - 1) * job.scalar_stride;
  }
  for (; column + vectors * width <= job.columns; column += vectors * width) {
    V sums[rows][vectors] = {};
    const T* from = static_cast<const T*>(job.vectors) + column;
    for (Count k = 0; k < job.k; ++k, from += job.vector_stride) {
      prefetcher.advance<vectors * vector_bytes>();
#pragma GCC unroll 8
      for (int j = 0; j < vectors; ++j) {
        const V loaded = read<V>(from + j * width);
#pragma GCC unroll 4
        for (int i = 0; i < rows; ++i) {
          sums[i][j] = multiply_add(splat<V>(scalars[i][k]), loaded, sums[i][j]);
        }
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < vectors; ++j) {
        T* place = static_cast<T*>(job.out) + i * job.out_stride + column + j * width;
        write(place, job.add ? sums[i][j] + read<V>(place) : sums[i][j]);
      }
    }
  }
  if constexpr (vectors > 1) {
    multiply_short_columns<rows, vectors / 2, T>(job, column, prefetcher);
  }
}

// Carries out a Multiplication that is `in_place`, and prefetches as many rows again.
template <int rows, class T>
__attribute__((noinline)) void multiply_short_rows(const Multiplication& given) {
  const Multiplication job = given;
  const Count stride = job.vector_stride * Count{sizeof(T)};
  RowPrefetcher prefetcher{static_cast<const char*>(job.vectors) + job.k * stride,
                           job.columns * Count{sizeof(T)}, stride};
  multiply_short_columns<rows, short_row_sums / rows, T>(job, 0, prefetcher);
}

}  // namespace rabbet::cpu
