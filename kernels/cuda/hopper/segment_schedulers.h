// The tile schedulers of segmented products, whose tiles follow from ends that are on the device.
//
// One warp of each CTA first writes a table of the segments to shared memory. Any thread then finds
// a tile's segment there, so CTAs agree on their tiles with no further kernel and no atomics.
#pragma once

#include "cuda/hopper/tile_scheduler.h"
#include "cuda/segments/scan.h"

namespace rabbet::hopper {

template <class Config>
struct SegmentTable {
  static constexpr segments::Plan plan = Config::segments;

  // Rows of cluster tiles are numbered through all segments.
  struct alignas(8) Entry {
    int start, first_tile_row;
  };

  RABBET_FUNCTION static Entry& at(int segment) {
    return shared_at<Entry>(plan.table + segment * sizeof(Entry));
  }

  template <class Arguments>
  RABBET_FUNCTION static void fill(const Arguments& arguments, int extent) {
    constexpr int tile_rows = Config::tiling.rows * Config::tiling.cluster_rows;
    // The first warp has the mbarriers to initialise meanwhile.
    if (threadIdx.x / epilogue::warp_threads == 1) {
      wait_for_previous_kernel();
      segments::for_each_segment<Config, tile_rows>(
          arguments, extent, [](const segments::Segment& found) {
            if (found.number < plan.count + 2) {
              at(found.number) = {found.start, found.first_tile};
            }
          });
    }
  }
};

// Segments of rows. Each is rasterised as a matrix of its own, and no cluster tile spans two.
template <class Config, class Arguments>
class RowSegmentScheduler : public StaticTileScheduler<Config, Arguments> {
 public:
  using StaticTileScheduler<Config, Arguments>::StaticTileScheduler;

  RABBET_FUNCTION static void prepare(const Arguments& arguments, int /*k_blocks*/) {
    Table::fill(arguments, Config::Part0::Program::rows(arguments));
  }

  RABBET_FUNCTION bool exists(unsigned cluster_tile) const {
    return cluster_tile < first_tile_of(count + 1);
  }

  // Rows past the last end take one block from beyond K, where both operands are zeros.
  RABBET_FUNCTION KRange k_range(unsigned cluster_tile) const {
    const bool has_segment = cluster_tile < first_tile_of(count);
    return {has_segment ? 0 : this->k_blocks_, has_segment ? this->k_blocks_ : 1};
  }

  template <class F>
  RABBET_FUNCTION void visit(unsigned cluster_tile, F f) const {
    // The last segment that starts no later. Empty ones before it start at the same tile.
    int segment = 0;
#pragma unroll 1
    for (int step = first_step(); step > 0; step /= 2) {
      const int later = ::min(segment + step, count);
      segment = first_tile_of(later) <= cluster_tile ? later : segment;
    }
    const auto own = Table::at(segment);
    const auto next = Table::at(segment + 1);
    this->rasterise(cluster_tile - own.first_tile_row * this->columns_,
                    next.first_tile_row - own.first_tile_row, [&](auto part, int row, int column) {
                      f(part, Tile{0, this->known_small(own.start + row), column, next.start,
                                   ::min(segment, count - 1)});
                    });
  }

 private:
  using Table = SegmentTable<Config>;
  static constexpr int count = Config::segments.count;

  RABBET_FUNCTION static constexpr int first_step() {
    int step = 1;
    while (2 * step <= count) {
      step *= 2;
    }
    return step;
  }

  RABBET_FUNCTION unsigned first_tile_of(int segment) const {
    return Table::at(segment).first_tile_row * this->columns_;
  }
};

// Segments of K, each of which is a batch of the result.
//
// A segment's first K block must not take in the end of the segment before it. So the operands'
// tensor maps step one element of K for each batch, and a tile reads the batch where its segment
// starts. Its K blocks are shifted back to end with the segment, and TMA reads zeros below K = 0.
template <class Config, class Arguments>
class KSegmentScheduler : public StaticTileScheduler<Config, Arguments> {
 public:
  using Static = StaticTileScheduler<Config, Arguments>;
  using Static::Static;

  // The kernel's last parameter is K itself, since the number of blocks differs from tile to tile.
  RABBET_FUNCTION static void prepare(const Arguments& arguments, int k) {
    Table::fill(arguments, k);
  }

  RABBET_FUNCTION KRange k_range(unsigned cluster_tile) const {
    const int segment = ::min(cluster_tile / (this->rows_ * this->columns_), unsigned{count});
    const int length = Table::at(segment + 1).start - Table::at(segment).start;
    const int blocks = ::max(this->divide_up(length, block_k), 1U);
    return {0, blocks, length - blocks * block_k};
  }

  template <class F>
  RABBET_FUNCTION void visit(unsigned cluster_tile, F f) const {
    Static::visit(cluster_tile, [&](auto part, Tile tile) {
      tile.operand_batch = Table::at(tile.batch).start;
      f(part, tile);
    });
  }

 private:
  using Table = SegmentTable<Config>;
  static constexpr int count = Config::segments.count;
};

}  // namespace rabbet::hopper
