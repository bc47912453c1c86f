// What the host decides about a product's epilogue. Both the host and the device include this file.
//
// The epilogue reads these members of a kernel's generated Config, and no others:
//
//   struct Config {
//     static constexpr epilogue::Geometry geometry = ...;
//     static constexpr epilogue::Memory memory = {.chunk = 64, ...};
//     struct Part0 {
//       using Program = Program0;
//       static constexpr epilogue::PartPlan plan = {.members = 1, ...};
//       static constexpr epilogue::Route routes[] = {...};  // by the id of each access
//     };
//     using Parts = List<Part0, Part1>;
//   };
#pragma once

#include "cuda/fields.h"

namespace rabbet::epilogue {

inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_threads = warpgroup_warps * warp_threads;
inline constexpr int line_bytes = 128;  // of a line of shared memory under TMA's widest swizzle
inline constexpr int mbarrier_bytes = 8;

// Which accumulators each thread holds. A warp holds a *strip* of rows, and the four warps of a
// warpgroup a *panel* of four strips. Neighbouring lanes hold neighbouring runs of one row, the
// next lanes take the next row, and that pattern repeats down the strip and then along it.
struct FragmentLayout {
  int run_width;     // adjacent columns in a run, and so the width of the emitted programs
  int row_lanes;     // lanes that lie side by side on one row
  int thread_rows;   // rows of a strip in which one thread has runs
  int row_step = 1;  // distance between a strip's rows, where other CTAs have the rows between

  // Columns from one run of a thread to its next in the same row.
  constexpr int run_stride() const { return run_width * row_lanes; }
  constexpr int strip_rows() const { return warp_threads / row_lanes * thread_rows * row_step; }
  constexpr int panel_rows() const { return warpgroup_warps * strip_rows(); }

  constexpr bool operator==(const FragmentLayout&) const = default;
};

// The layout in which wgmma and mma.sync leave their results. Only this one has groups of rows,
// groups that span CTAs, and paths other than `direct`.
inline constexpr FragmentLayout mma_layout{.run_width = 2, .row_lanes = 4, .thread_rows = 2};
inline constexpr int mma_strip_rows = mma_layout.strip_rows();

// How a tile lies on the threads that run its epilogue.
struct Geometry {
  FragmentLayout layout;
  int warpgroups = 1;  // of the CTA that run epilogues
  int sharers = 1;     // warpgroups that split the rows of one tile: one of them, or all
  int panels = 1;      // that each sharer holds
  int cluster_rows = 1, cluster_columns = 1;  // CTAs of a cluster that take neighbouring tiles
};

// The epilogue's shared memory; offsets and sizes are in bytes. Direct accesses need none of it.
struct Memory {
  int chunk;                                  // columns that a warp moves through it at a time
  int stores, store_slots, store_slot_bytes;  // a ring for each warp's outputs
  int loads, load_slots, load_slot_bytes;  // likewise for operands; no slots if it borrows stages
  int vectors, vector_bytes;               // for each warpgroup
  int exchange, exchange_bytes;            // for each warp, to merge the totals of reductions
  int mbarriers;                           // two for each warp, to merge them across CTAs
  bool stores_with_tma;

  RABBET_FIELDS(chunk, stores, store_slots, store_slot_bytes, loads, load_slots, load_slot_bytes,
                vectors, vector_bytes, exchange, exchange_bytes, mbarriers, stores_with_tma)
};

// How one part of a kernel, with its own right operands and program, lies on a tile.
struct PartPlan {
  int members;           // joined right operands, whose accumulators lie side by side
  int width;             // columns of a tile, for each member
  int used_width;        // fewer, if groups or partners do not divide the tile
  int span;              // columns that go through all sweeps together
  int iterations = 1;    // of the loop over a tile's spans, which is unrolled within each
  int group = 1;         // elements of a reduction group within one tile
  int group_ctas = 1;    // CTAs of the cluster that share a group
  int borrowed_stages;   // of the main loop, which hold a tile's full-size operands
  bool has_short_group;  // whether a group may reach past the space, and so needs masks
  bool ragged_rows, ragged_columns;  // whether a tile may reach past the last row or column
  bool ragged_runs;                  // whether a run may
  bool integer_sums;                 // whether the accumulators are i32, and not f32
  bool has_row_segments;             // whether the rows end at the tile's `end_row`

  RABBET_FIELDS(members, width, used_width, span, iterations, group, group_ctas, borrowed_stages,
                has_short_group, ragged_rows, ragged_columns, ragged_runs, integer_sums,
                has_row_segments)
};

// How an access reaches global memory.
enum class Path {
  direct,         // from each thread's registers
  row_vector,     // fetched before the main loop, and read from shared memory
  column_vector,  // likewise
  pieces,         // through shared memory, in coalesced pieces of a row
  transposed,     // through shared memory, in pieces of a column
  tma,            // through shared memory, with a TMA store
};

constexpr const char* source_name(Path path) {
  constexpr const char* names[] = {"epilogue::Path::direct",        "epilogue::Path::row_vector",
                                   "epilogue::Path::column_vector", "epilogue::Path::pieces",
                                   "epilogue::Path::transposed",    "epilogue::Path::tma"};
  return names[static_cast<int>(path)];
}

// Whether the path moves whole chunks through shared memory.
constexpr bool moves_chunks(Path path) {
  return path == Path::pieces || path == Path::transposed || path == Path::tma;
}

// The path of one access, and what that path needs to know.
struct Route {
  Path path;
  int offset;  // in bytes, within the warpgroup's vectors or a slot of loads
  int piece;   // elements in each piece
  int map;     // the tensor map of a TMA store

  RABBET_FIELDS(path, offset, piece, map)
};

}  // namespace rabbet::epilogue
