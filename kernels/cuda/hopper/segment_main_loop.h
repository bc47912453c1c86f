// The main loop of a segmented product: the plain one, whose left operand may be gathered.
//
// TMA cannot gather rows. So two more warps of the producer's warpgroup copy them with cp.async,
// into the swizzled lines that TMA would have written.
#pragma once

#include "cuda/hopper/main_loop.h"
#include "cuda/segments/gathered_rows.h"

namespace rabbet::hopper {

template <class Config>
struct SegmentProducer : TmaProducer<Config> {
  using TmaProducer<Config>::TmaProducer;

  template <class Part>
  RABBET_FUNCTION void load(Part part, Tile tile, KRange range) {
    TmaProducer<Config>::load(part, {tile.operand_batch, tile.row, tile.column}, range);
  }
};

// A warp that copies its share of each tile's rows. Each of its threads arrives at a stage's `full`
// mbarrier when its copies have landed.
template <class Config, class Arguments>
class RowGatherer {
 public:
  RABBET_FUNCTION RowGatherer(const TensorMap* /*maps*/, const Arguments& arguments)
      : arguments_(arguments) {}

  template <class Part>
  RABBET_FUNCTION void load(Part, Tile tile, KRange range) {
    const int first_row = threadIdx.x / warp_threads % gathering_warps * warp_rows;
    int places[warp_rows / warp_threads];
#pragma unroll
    for (int i = 0; i < warp_rows / warp_threads; ++i) {
      const int row = tile.row + first_row + i * warp_threads + lane_number();
      places[i] = segments::find_row<Config, Stop::later>(arguments_, row, tile.end_row);
    }
#pragma unroll 1
    for (int k_block = range.first; k_block < range.first + range.count; ++k_block) {
      Ring::empty(at_.stage).wait(at_.parity ^ 1);
      copy_rows(shared_address(at_.stage * Ring::stage_bytes + first_row * line_bytes), places,
                k_block);
      Ring::full(at_.stage).arrive_after_cp_async();
      at_.advance();
    }
    for (int i = 0; i < Part::plan.borrowed_stages; ++i) {
      Ring::empty(at_.stage).wait(at_.parity ^ 1);
      Ring::full(at_.stage).arrive();
      at_.advance();
    }
  }

  RABBET_FUNCTION static void drain() {
    commit_cp_async();
    wait_for_cp_async<0>();
  }

 private:
  using Ring = Pipeline<Config>;
  static constexpr segments::Plan plan = Config::segments;
  static constexpr int warp_threads = epilogue::warp_threads;
  static constexpr int warp_rows = Config::tiling.rows / gathering_warps;
  static constexpr int line_vectors = line_bytes / 16;
  static constexpr int rows_at_once = warp_threads / line_vectors;
  static constexpr int row_vectors = plan.gathered_k * line_vectors / block_k;

  // Each lane holds the places of some of the warp's rows, and eight lanes copy one row's line.
  template <int count>
  RABBET_FUNCTION void copy_rows(unsigned lines, const int (&places)[count], int k_block) const {
    const int vector = lane_number() % line_vectors;
    const int own_row = lane_number() / line_vectors;
    const int along = k_block * line_vectors + vector;
    const uint4* from = buffer_at<uint4>(arguments_, plan.gathered_word) + along;
    unsigned to = lines + own_row * line_bytes + (vector ^ own_row) * 16;
    // Keeps the compiler from computing these sums anew for each copy.
    asm volatile("" : "+l"(from), "+r"(to));
    // Zeros go to a row with no place, and to every row beyond K.
    const int last_absent = along < row_vectors ? -1 : 0x7fffffff;
#pragma unroll
    for (int first = 0; first < warp_rows; first += rows_at_once) {
      const int place =
          __shfl_sync(~0U, places[first / warp_threads], first % warp_threads + own_row);
      copy_vector((to ^ first % 8 * 16) + first * line_bytes, from + place, place <= last_absent);
    }
  }

  // The form of cp.async with a predicate, which takes fewer instructions than one with a size.
  RABBET_FUNCTION static void copy_vector(unsigned to, const uint4* from, bool is_zero) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::
            "r"(to),
        "l"(from), "r"(static_cast<u32>(is_zero))
        : "memory");
  }

  const Arguments& arguments_;
  typename Ring::Position at_;
};

template <class Config, class Arguments>
struct SegmentMainLoop : WgmmaMainLoop<Config> {
  using Producer = SegmentProducer<Config>;
  using Gatherer = RowGatherer<Config, Arguments>;
};

}  // namespace rabbet::hopper
