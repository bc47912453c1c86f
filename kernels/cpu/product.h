// The register-blocked multiplications, compiled once for each dtype and shared by all products.
#pragma once

#include "cpu/packing.h"

namespace rabbet::cpu {

inline constexpr int cache_line = 64;

// Asks for a Lookahead's memory at an even pace over a known number of steps.
class Prefetcher {
 public:
  Prefetcher(const Lookahead& lookahead, Count steps)
      : row_(lookahead.row),
        row_bytes_(lookahead.row_bytes),
        row_stride_(lookahead.row_stride),
        pace_(smaller<Count>((lookahead.bytes + steps - 1) / steps, cache_line)) {}

  RABBET_FUNCTION void step() {
    __builtin_prefetch(row_ + offset_, 0, 2);
    offset_ += pace_;
    if (__builtin_expect(offset_ > row_bytes_, 0)) {
      offset_ -= row_bytes_;
      row_ += row_stride_;
    }
  }

 private:
  const char* row_;
  Count row_bytes_, row_stride_, pace_;
  Count offset_ = 0;
};

// One register tile, whose corner is at `row` in panel number `panel`. Rows past the last repeat
// it.
template <class T, int rows, int vectors>
__attribute__((noinline)) void multiply_tile(const Multiplication& job, Count row, Count panel,
                                             T* out, Prefetcher& shared_prefetcher) {
  using V = FullVector<T>;
  constexpr int width = full_width<T>;
  const T* scalars[rows];
  V sums[rows][vectors];
#pragma GCC unroll 8
  for (int i = 0; i < rows; ++i) {
    scalars[i] =
        static_cast<const T*>(job.scalars) + smaller(row + i, job.rows - 1) * job.scalar_stride;
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) {
      sums[i][j] = V{};
    }
  }

  const T* panel_row = static_cast<const T*>(job.vectors) + panel * job.panel_stride;
  const Count stride = job.vector_stride;
  const auto step = [&](Count k) __attribute__((always_inline)) {
    V loaded[vectors];
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) {
      loaded[j] = read<V>(panel_row + j * width);
    }
    panel_row += stride;
#pragma GCC unroll 8
    for (int i = 0; i < rows; ++i) {
      const V scalar = splat<V>(scalars[i][k]);
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) {
        sums[i][j] = multiply_add(scalar, loaded[j], sums[i][j]);
      }
    }
  };

  Prefetcher prefetcher = shared_prefetcher;
  const Count depth = job.depth;
  if (depth % 2 != 0) {
    step(0);
  }
  for (Count k = depth % 2; k < depth; k += 2) {
    prefetcher.step();
    step(k);
    step(k + 1);
  }
  shared_prefetcher = prefetcher;

  const Count out_stride = job.out_stride;
  const bool add = job.add;
#pragma GCC unroll 8
  for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) {
      T* place = out + i * out_stride + j * width;
      write(place, add ? sums[i][j] + read<V>(place) : sums[i][j]);
    }
  }
}

// Picks the narrowest register tile that covers these columns.
template <class T, int rows, int vectors>
RABBET_FUNCTION void multiply_columns(const Multiplication& job, Count row, Count panel,
                                      Count columns, T* out, Prefetcher& prefetcher) {
  if (vectors == 1 || columns > (vectors - 1) * full_width<T>) {
    multiply_tile<T, rows, vectors>(job, row, panel, out, prefetcher);
  } else if constexpr (vectors > 1) {
    multiply_columns<T, rows, vectors - 1>(job, row, panel, columns, out, prefetcher);
  }
}

// Each few rows of scalars stay in the first-level cache while the panels pass by.
template <class T, int vectors>
void multiply(const Multiplication& job) {
  constexpr int panel_width = vectors * full_width<T>;
  const Count panels = (job.columns + panel_width - 1) / panel_width;
  const Count tiles = (job.rows + tile_rows - 1) / tile_rows * panels;
  Prefetcher prefetcher(job.lookahead, tiles * ((job.depth + 1) / 2));
  for (Count row = 0; row < job.rows;) {
    const bool is_tall = job.rows - row >= tile_rows - 1;
    for (Count panel = 0; panel < panels; ++panel) {
      T* out = static_cast<T*>(job.out) + row * job.out_stride + panel * panel_width;
      const Count columns = job.columns - panel * panel_width;
      if (is_tall) {
        multiply_columns<T, tile_rows, vectors>(job, row, panel, columns, out, prefetcher);
      } else {
        multiply_columns<T, 2, vectors>(job, row, panel, columns, out, prefetcher);
      }
    }
    row += is_tall ? tile_rows : 2;
  }
}

template <int distance, class V>
RABBET_FUNCTION ElementOf<V> sum_lanes(V value) {
  if constexpr (distance == 0) {
    return value[0];
  } else {
    return sum_lanes<distance / 2>(value + swap_lanes<distance>(value));
  }
}

inline constexpr int dot_columns = 4;

// `rows` rows of the left against dot_columns rows of the right, from `column` on.
template <class T, int rows>
__attribute__((noinline)) void dot_tile(const Block& left, const Block& right, Count row,
                                        Count column, ComputeType<T>* out, Count out_stride) {
  using V = FullVector<T>;
  constexpr int width = full_width<T>;
  const auto* lefts = static_cast<const ComputeType<T>*>(left.data) + row * left.row_stride;
  const T* rights[dot_columns];
  V sums[rows][dot_columns] = {};
#pragma GCC unroll 8
  for (int j = 0; j < dot_columns; ++j) {
    rights[j] =
        static_cast<const T*>(right.data) + smaller(column + j, right.rows - 1) * right.row_stride;
  }

  const auto step = [&](Count k, auto load) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int j = 0; j < dot_columns; ++j) {
      const V weights = load(rights[j] + k);
#pragma GCC unroll 4
      for (int i = 0; i < rows; ++i) {
        sums[i][j] = multiply_add(weights, read<V>(lefts + i * left.row_stride + k), sums[i][j]);
      }
    }
  };
  const Count whole_end = right.columns & -width;
  if (whole_end < right.columns) {
    step(whole_end, [&](const T* from) { return gather_vector(from, 1, right.columns % width); });
  }
  const Count ahead = dot_columns * right.row_stride;
  for (Count k = 0; k < whole_end; k += width) {
    step(k, [&](const T* from) {
      __builtin_prefetch(from + ahead, 0, 2);
      return load_vector(from);
    });
  }

#pragma GCC unroll 4
  for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < dot_columns; ++j) {
      out[(row + i) * out_stride + column + j] = sum_lanes<width / 2>(sums[i][j]);
    }
  }
}

// The rows of `out` have room for a multiple of dot_columns.
template <class T, int tallest>
void dot(const Block& left, const Block& right, void* destination, Count out_stride) {
  auto* out = static_cast<ComputeType<T>*>(destination);
  for (Count column = 0; column < right.rows; column += dot_columns) {
    Count row = 0;
    for (; row + tallest <= left.rows; row += tallest) {
      dot_tile<T, tallest>(left, right, row, column, out, out_stride);
    }
    for (; row < left.rows; ++row) {
      dot_tile<T, 1>(left, right, row, column, out, out_stride);
    }
  }
}

// For operands of type T, and a register tile that is `vectors` wide.
template <class T, int vectors>
constexpr ProductRoutines product_routines = {copy_block<T>, copy_block<ComputeType<T>>,
                                              multiply<ComputeType<T>, vectors>, dot<T, vectors>};

}  // namespace rabbet::cpu
