// What the host decides about a tiled GEMM, Hopper's or cuda/multistage.h. Both the host and the
// device include this file.
//
// The generated Config has what cuda/epilogue/config.h lists, and also:
//
//   struct Config {
//     using Element = bf16;
//     using RightElement = bf16;  // only one fp8 type may meet another
//     static constexpr bool scaled = false;  // see cuda/block_scales.h
//     static constexpr Tiling tiling = {.schedule = KernelSchedule::pingpong, .rows = 128, ...};
//     static constexpr MainLoopPlan main_loop = {.stages = 4, ...};
//     static constexpr int maps = 3;  // TMA tensor maps, of which the left operand's is first
//     static constexpr int side_k_blocks[] = {12, 0};  // of each side product, and then a 0
//     struct Part0 {
//       static constexpr RightOperands rights = {.first_map = 1, ...};
//     };
//   };
#pragma once

#include "cuda/epilogue/config.h"

namespace rabbet::hopper {

using epilogue::line_bytes;
using epilogue::warpgroup_threads;

inline constexpr int block_k = 64;  // 16-bit elements of K in one stage, which fill a line
inline constexpr int panel_rows = epilogue::mma_layout.panel_rows();  // that one wgmma computes

inline constexpr int gathering_warps = 2;  // the producer warpgroup's last, if rows are gathered

// For operand_loop.h: the warps that read operands, the lines of one's unit, and those of a run.
inline constexpr int operand_readers = 3;
inline constexpr int operand_loop_unit = 32;
inline constexpr int operand_loop_width = 8;

// Neither a wgmma nor a TMA box is wider than 256, so a wider tile goes in two halves.
constexpr int count_halves(int extent) {
  return extent > 256 ? 2 : 1;
}

// The lines of one TMA box of an operand's tile, before multicast cuts it into slices.
constexpr int box_lines(int extent, bool k_major) {
  return k_major ? extent / count_halves(extent) : block_k;
}

enum class KernelSchedule {
  cooperative,  // the consumer warpgroups split the rows of each tile
  pingpong,     // two consumer warpgroups take whole tiles in turn
  multistage,   // as cooperative, with no producer: all threads copy, and multiply with mma.sync
};

constexpr const char* source_name(KernelSchedule schedule) {
  constexpr const char* names[] = {"KernelSchedule::cooperative", "KernelSchedule::pingpong",
                                   "KernelSchedule::multistage"};
  return names[static_cast<int>(schedule)];
}

struct Tiling {
  KernelSchedule schedule;
  int rows, columns;  // of a CTA's tile; joined right operands divide the columns among them
  int cluster_rows = 1, cluster_columns = 1;
  int producers = 1;          // warpgroups; 2 if they compute operands
  bool gathers_left = false;  // with cp.async, and so not with TMA
  // Only a multistage tiling has these: the warpgroups of a CTA, and the CTAs on an SM.
  int warpgroups = 0, resident = 1;
  // In its main loop, 2 warps may pool their strips and each take half of the columns. That reads
  // less shared memory, but they must trade their sums at the end.
  int pooled_warps = 1;

  RABBET_FIELDS(schedule, rows, columns, cluster_rows, cluster_columns, producers, gathers_left,
                warpgroups, resident, pooled_warps)

  constexpr bool is_pingpong() const { return schedule == KernelSchedule::pingpong; }
  constexpr bool is_multistage() const { return schedule == KernelSchedule::multistage; }
  constexpr int consumers() const {
    return is_multistage() ? warpgroups : rows == 3 * panel_rows ? 3 : 2;
  }
  constexpr int consumer_warps() const { return consumers() * epilogue::warpgroup_warps; }
  constexpr int sharers() const { return is_pingpong() ? 1 : consumers(); }  // of one tile
  constexpr int consumer_rows() const { return rows / sharers(); }
  constexpr int panels() const { return consumer_rows() / panel_rows; }
  constexpr int cluster() const { return cluster_rows * cluster_columns; }
  constexpr int threads() const { return (consumers() + producers) * warpgroup_threads; }
  constexpr bool computes_operands() const { return producers > 1; }
  constexpr int stage_bytes() const { return (rows + columns) * line_bytes; }

  // One instruction's operands must fit the registers that a thread has at launch, which are 128
  // in a CTA of four warpgroups.
  constexpr int wgmma_columns() const {
    return columns / (computes_operands() && columns > 192 ? 2 : count_halves(columns));
  }

  // What a warp multiplies in a multistage main loop.
  constexpr int warp_strips() const { return panels() * pooled_warps; }
  constexpr int warp_columns() const { return columns / pooled_warps; }

  // Of 16 columns each, that a multistage main loop has read but not yet multiplied.
  constexpr int held_steps() const { return warp_columns() / 16 / (warp_columns() > 128 ? 2 : 1); }

  // The accumulators and the registers of each thread of a consumer.
  constexpr int accumulators() const { return consumer_rows() * columns / warpgroup_threads; }
  constexpr int registers() const {
    if (is_multistage()) {
      const int share = 65536 / (threads() * resident) / 8 * 8;
      return share < 255 ? share : 255;
    }
    if (computes_operands()) {
      return accumulators() <= 48 ? 144 : 176;
    }
    return consumers() == 3 ? 160 : gathers_left ? 232 : 240;
  }

  // What is left for each thread of the producer, of the registers that the CTA starts with.
  constexpr int producer_registers() const {
    const int at_launch = 65536 / threads() / 8 * 8;
    return (at_launch * (consumers() + producers) - consumers() * registers()) / producers;
  }

  // Rows of cluster tiles that the scheduler takes together. With 2048 rows, the tiles in flight on
  // a whole GPU form a rough square.
  constexpr int band() const { return 2048 / (rows * cluster_rows); }

  constexpr epilogue::Geometry geometry() const {
    return {epilogue::mma_layout, consumers(), sharers(), panels(), cluster_rows, cluster_columns};
  }
};

struct MainLoopPlan {
  int stages;     // they lie at the start of shared memory
  int mbarriers;  // offset in bytes of each stage's `full` mbarrier, then of each one's `empty`
  bool multicasts_left, multicasts_right;
  bool left_k_major, right_k_major;  // whether K is the contiguous axis
  bool left_batched;                 // false if one matrix serves every batch
  int first_side_map;    // each side product has two tensor maps, the left operand's first
  int fetched_blocks;    // whose loads a producer holds, if it computes operands
  int promoted_columns;  // that a PromotingConsumer multiplies at one time; 0 for another consumer
  bool ragged_vectors;   // whether an operand's line may end within the 16 bytes of a cp.async

  RABBET_FIELDS(stages, mbarriers, multicasts_left, multicasts_right, left_k_major, right_k_major,
                left_batched, first_side_map, fetched_blocks, promoted_columns, ragged_vectors)
};

struct RightOperands {
  int first_map;             // the tensor map of the part's first member; the others follow it
  unsigned batched_members;  // a bit for each, clear if one matrix serves every batch
  int scale_columns;         // that share a block's scale, and divide a member's width

  RABBET_FIELDS(first_map, batched_members, scale_columns)
};

}  // namespace rabbet::hopper
