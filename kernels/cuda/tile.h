// What a tile scheduler hands to a main loop and to the epilogue.
#pragma once

#include "cuda/lanes.h"

namespace rabbet {

// The first element of an output tile, in the space of its part's program.
struct Tile {
  int batch, row, column;
  // Only a segmented product has these: where the rows of the tile's segment end, and the batch of
  // the operands that it multiplies.
  int end_row = 0, operand_batch = 0;
};

// The K blocks that a tile sums over. A K block is the share of K that one stage holds.
struct KRange {
  int first, count;
  int shift = 0;  // in elements, of every block
};

// A cluster whose CTAs take neighbouring tiles. Ranks count down its rows first.
template <int rows, int columns>
struct ClusterGrid {
  static constexpr int size = rows * columns;

  RABBET_FUNCTION static int row() { return blockIdx.x % rows; }
  RABBET_FUNCTION static int column() { return blockIdx.x / rows % columns; }
};

template <class F, class... Items>
RABBET_FUNCTION void for_each(List<Items...>, F f) {
  (f(Items{}), ...);
}

}  // namespace rabbet
