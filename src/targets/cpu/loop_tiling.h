// How the space of a loop is cut into tiles, each of which is a work item.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/calls.h"
#include "ir/kernel.h"
#include "support/fields.h"
#include "support/launch_size.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

// Each thread gets a few tiles, so that one thread that is held up does not hold up the rest.
inline constexpr std::int64_t tiles_per_thread = 4;
// A reduction along columns with too few groups for the threads is cut into blocks this wide.
inline constexpr std::int64_t partial_block_columns = 16384;

// One axis of the space, cut into blocks.
struct Cut {
  LaunchSize extent, unit, block;

  std::int64_t pieces() const { return divide_up(extent, block); }
  void split(std::int64_t wanted) {
    block = std::min<std::int64_t>(block, block_size(extent, wanted, unit));
  }
  Range piece(std::int64_t index) const {
    return {index * block, std::min<std::int64_t>((index + 1) * block, extent)};
  }
};

// No result depends on the cut.
struct Tiling {
  Cut batches, rows, columns;

  std::int64_t count() const { return batches.pieces() * rows.pieces() * columns.pieces(); }

  Tile tile(std::int64_t index) const {
    const std::int64_t band = index / columns.pieces();
    return {0, batches.piece(band / rows.pieces()), rows.piece(band % rows.pieces()),
            columns.piece(index % columns.pieces())};
  }
};

struct LoopPlan {
  int width;
  Tiling whole;  // for one thread
  bool in_order;
  double serial_microseconds;

  int threads(int available) const {
    return in_order ? 1 : useful_threads(serial_microseconds, available);
  }

  // About `wanted` tiles, where the space has that many.
  Tiling cut_into(std::int64_t wanted) const;
  Tiling tiling(int threads) const {
    return cut_into(threads > 1 ? threads * tiles_per_thread : 1);
  }
};

RABBET_DESCRIBE(Cut, extent, unit, block);
RABBET_DESCRIBE(Tiling, batches, rows, columns);
RABBET_DESCRIBE(LoopPlan, width, whole, in_order, serial_microseconds);

// For a loop kernel with one part.
LoopPlan plan_loop(const ir::Kernel& kernel, const Machine& machine);

}  // namespace rabbet::cpu
