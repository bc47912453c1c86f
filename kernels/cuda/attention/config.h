// What the host decides about Hopper's attention kernel. The host and the device include this file.
//
// The generated Config has what cuda/epilogue/config.h lists for one part, and also:
//
//   struct Config {
//     using Element = bf16;
//     static constexpr Tiling tiling = {.rows = 128, .keys = 128, ...};
//     static constexpr MainLoopPlan plan = {.key_size = 128, ...};
//     static constexpr int maps = 4;  // the queries', the keys', the epilogue's, the values'
//     using Queries = Program1::Position0;  // where a batch's matrix starts; also Keys and Values
//     using Scores = Program3;              // yields each score, before `MainLoopPlan::scale`
//     using Visits = Program4;              // the block mask
//     using Switch = Program3::Access0;     // a boolean that is loaded for whole blocks, or void
//   };
#pragma once

#include "cuda/hopper/config.h"

namespace rabbet::attention {

using epilogue::warpgroup_threads;
using hopper::panel_rows;

inline constexpr int line_bytes = epilogue::line_bytes;
inline constexpr int block_k = hopper::block_k;

// The tensor maps address a batch's matrix as a multiple of this many elements.
inline constexpr int batch_unit = 8;

// The epilogue reads each row's totals as if they were two more accumulators.
inline constexpr int maximum_member = 1;
inline constexpr int sum_member = 2;
inline constexpr int members = 3;

struct Tiling {
  int rows;          // queries of a tile: a panel for each consumer
  int keys;          // of a block
  int splits = 1;    // CTAs of a cluster that share out a tile's blocks; only with one consumer
  int resident = 1;  // CTAs on an SM; likewise

  RABBET_FIELDS(rows, keys, splits, resident)

  // If not, there is a cluster for each tile, and the GPU evens out their unequal lengths.
  constexpr bool is_persistent() const { return splits == 1 && resident == 1; }
  constexpr int consumers() const { return rows / panel_rows; }
  constexpr int consumer_warps() const { return consumers() * epilogue::warpgroup_warps; }
  // Only a whole warpgroup can hand over its registers, and a lone consumer needs none.
  constexpr int threads() const {
    return consumers() * warpgroup_threads +
           (consumers() == 1 ? epilogue::warp_threads : warpgroup_threads);
  }
  constexpr int registers() const { return consumers() == 3 ? 160 : 232; }
  constexpr int producer_registers() const { return consumers() == 3 ? 32 : 40; }

  // The GEMM's tiling whose consumers hold the same accumulators.
  constexpr hopper::Tiling as_gemm(int columns) const {
    using enum hopper::KernelSchedule;
    return {consumers() == 1 ? pingpong : cooperative, rows, columns};
  }

  constexpr epilogue::Geometry geometry() const {
    return {epilogue::mma_layout, consumers(), consumers()};
  }
};

// A ring of stages in shared memory. Offsets are in bytes.
struct RingPlan {
  int start, stages, stage_bytes;
  int mbarriers;
  int messages;  // one for each stage
  bool k_major;  // whether the axis that its product sums over is the contiguous one

  RABBET_FIELDS(start, stages, stage_bytes, mbarriers, messages, k_major)
};

inline constexpr int message_bytes = 16;

struct MainLoopPlan {
  int key_size;     // that the first product sums over
  int value_width;  // the size of a value, rounded up to whole lines
  RingPlan queries, keys, values;
  double scale;      // the positive factor that the scores still lack
  int mask_rows;     // of a block of the block mask; 0 if one block has all the rows
  int mask_keys;     // likewise
  bool ragged_rows;  // whether a tile may reach past the last query
  bool ragged_keys;  // whether a block may reach past the last key
  bool ragged_runs;  // whether a run may
  // A bit for each access of the scores that score_loads.h starts early.
  unsigned early_vectors, early_matrices;

  RABBET_FIELDS(key_size, value_width, queries, keys, values, scale, mask_rows, mask_keys,
                ragged_rows, ragged_keys, ragged_runs, early_vectors, early_matrices)
};

}  // namespace rabbet::attention
