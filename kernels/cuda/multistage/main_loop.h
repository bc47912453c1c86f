// The main loop on cp.async and mma.sync. Every warp helps to fill the stages, and ends with the
// sums of its own strips of the tile, which are those that wgmma would give it.
//
// One barrier for each K block says that the block has landed, and that the stage before it is
// free. A *step* reads 16 columns of one slice of K. Each is multiplied a few steps after it is
// read, so a block's last products run while the next one's first fragments arrive.
#pragma once

#include "cuda/multistage/stage_filler.h"

namespace rabbet::multistage {

template <class Config>
class MainLoop {
 public:
  using Element = typename Config::Element;
  using Sum = typename Choose<is_same<Element, i8>, i32, f32>::Type;

  Sum sums[Config::tiling.panels()][Config::tiling.columns / 2] = {};

  // When this returns, no warp uses the stages any more.
  template <class Filler>
  RABBET_FUNCTION void run(Filler filler, int k_blocks) {
    const u32 first_stage = shared_address(0);
    const u32 last_stage = first_stage + (stages - 1) * tiling.stage_bytes();
    u32 filled = first_stage;
#pragma unroll 1
    for (; filled < last_stage; filled += tiling.stage_bytes()) {
      filler.start_copies(filled, 0, 1);
      filler.finish(filled);
    }
    u32 stage = first_stage;
#pragma unroll 1
    for (int left = k_blocks; left > 0; --left) {
      wait_for_cp_async<stages - 2>();
      __syncthreads();
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        multiply((step + steps - lag) % steps);
        read(stage, step);
        if (step % burst_steps == 0) {
          filler.start_copies(filled, step / burst_steps, bursts);
        }
      }
      filler.finish(filled);
      filled = stage;
      stage = stage == last_stage ? first_stage : stage + tiling.stage_bytes();
    }
#pragma unroll
    for (int step = steps - lag; step < steps; ++step) {
      multiply(step);
    }
    wait_for_cp_async<0>();
    __syncthreads();
    if constexpr (pooled_warps > 1) {
      trade_sums();
    }
  }

 private:
  static constexpr hopper::Tiling tiling = Config::tiling;
  static constexpr hopper::MainLoopPlan plan = Config::main_loop;
  static constexpr int stages = plan.stages;
  static constexpr int panels = tiling.panels();
  static constexpr int panel_bytes = hopper::panel_rows * epilogue::line_bytes;
  static constexpr int pooled_warps = tiling.pooled_warps;
  static constexpr int strips = tiling.warp_strips();  // its own, and then its partner's
  static constexpr int strip_sums = tiling.warp_columns() / 2;
  static constexpr int slice_steps = tiling.warp_columns() / fragment_extent;
  static constexpr int steps = epilogue::line_bytes / slice_bytes * slice_steps;
  static constexpr int lag = tiling.held_steps();
  // A copy that follows an ldmatrix costs three more instructions, so the copies go in bursts. With
  // two stages those end early, since the next barrier already waits for them.
  static constexpr int bursts = stages > 2 ? 4 : 2;
  static constexpr int burst_steps = steps / (stages > 2 ? 4 : 8);
  using Left = BlockOf<Config, tiling.rows, plan.left_k_major>;
  using Right = BlockOf<Config, tiling.columns, plan.right_k_major>;

  static_assert(slice_steps % lag == 0);
  static_assert(pooled_warps == 1 || (pooled_warps == 2 && tiling.columns % 128 == 0));

  RABBET_FUNCTION static u32 thread_number() {
    return threadIdx.x % tiling.threads();
  }

  RABBET_FUNCTION void read(u32 stage, int step) {
    const int slice = step / slice_steps;
    const u32 warp = thread_number() / epilogue::warp_threads;
    if (step % slice_steps == 0) {
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) {
        const u32 owner = warp ^ (strip / panels);
        const u32 row = owner / epilogue::warpgroup_warps * tiling.consumer_rows() +
                        owner % epilogue::warpgroup_warps * epilogue::mma_strip_rows;
        Left::template read<true>(lefts_[slice % 2][strip], stage + strip % panels * panel_bytes,
                                  row, slice);
      }
    }
    const u32 share = warp % pooled_warps * (Right::bytes / pooled_warps);
    Right::template read<false>(rights_[step % lag], stage + Left::bytes + share,
                                step % slice_steps * fragment_extent, slice);
  }

  RABBET_FUNCTION void multiply(int step) {
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      multiply_fragments<Element>(
          sums[strip % panels] + strip / panels * strip_sums + step % slice_steps * 8,
          lefts_[step / slice_steps % 2][strip], rights_[step % lag]);
    }
  }

  // Hands over the sums of the partner's strips, and takes the missing columns of its own.
  RABBET_FUNCTION void trade_sums() {
    struct alignas(16) Four {
      Sum values[4];
    };
    const auto slot = [](int panel, int first, u32 thread) -> Four& {
      const int number = (panel * strip_sums + first) / 4;
      return shared_at<Four>((number * tiling.threads() + thread) * sizeof(Four));
    };
    static_assert(panels * strip_sums * tiling.threads() * sizeof(Sum) <=
                  stages * tiling.stage_bytes());
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
#pragma unroll
      for (int first = 0; first < strip_sums; first += 4) {
        const Sum* given = sums[panel] + strip_sums + first;
        slot(panel, first, thread_number()) = {given[0], given[1], given[2], given[3]};
      }
    }
    __syncthreads();
    const bool has_last_columns = thread_number() / epilogue::warp_threads % 2 == 1;
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
#pragma unroll
      for (int first = 0; first < strip_sums; first += 4) {
        const Four taken = slot(panel, first, thread_number() ^ epilogue::warp_threads);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Sum kept = sums[panel][first + i];
          sums[panel][first + i] = has_last_columns ? taken.values[i] : kept;
          sums[panel][strip_sums + first + i] = has_last_columns ? kept : taken.values[i];
        }
      }
    }
    __syncthreads();
  }

  // They start as zeros, which the first steps multiply.
  u32 lefts_[2][strips][4] = {};
  u32 rights_[lag][4] = {};
};

}  // namespace rabbet::multistage
