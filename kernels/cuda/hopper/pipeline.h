// The ring of shared-memory stages through which a main loop's producer feeds its consumers.
//
// Each stage has two mbarriers. `full` counts the bytes that TMA writes into it, and any warps that
// compute operands. `empty` counts the warps that have finished reading it; with multicast those of
// the whole cluster, since a producer writes into the other CTAs' stages too.
//
// Cooperative consumers have nothing to hide an epilogue's loads behind, and little memory to keep
// them in. So after a tile's last K block the producer may *lend* them its next stages, empty.
#pragma once

#include "cuda/hopper/config.h"
#include "cuda/instructions.h"

namespace rabbet::hopper {

// A stage, and the parity of the mbarrier phase that belongs to this lap of the ring.
template <int stages>
struct RingPosition {
  unsigned stage = 0;
  unsigned parity = 0;

  RABBET_FUNCTION void advance() {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }

  RABBET_FUNCTION void skip(unsigned count) {
    parity ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }
};

template <class Config>
struct Pipeline {
  static constexpr MainLoopPlan plan = Config::main_loop;
  static constexpr int stages = plan.stages;
  static constexpr int stage_bytes = Config::tiling.stage_bytes();
  static constexpr int cluster = Config::tiling.cluster();
  static constexpr bool multicasts = plan.multicasts_left || plan.multicasts_right;
  using Position = RingPosition<stages>;

  RABBET_FUNCTION static Mbarrier full(int stage) { return mbarrier_at(plan.mbarriers, stage); }
  RABBET_FUNCTION static Mbarrier empty(int stage) {
    return mbarrier_at(plan.mbarriers, stages + stage);
  }

  // Every thread of the CTA calls this, and later `publish_mbarriers`.
  RABBET_FUNCTION static void initialize_mbarriers() {
    constexpr int readers =
        epilogue::warpgroup_warps * Config::tiling.sharers() * (multicasts ? cluster : 1);
    constexpr Tiling tiling = Config::tiling;
    constexpr int writers =
        tiling.computes_operands() ? tiling.producers * epilogue::warpgroup_warps : 0;
    constexpr int gatherers = tiling.gathers_left ? gathering_warps * epilogue::warp_threads : 0;
    if (threadIdx.x < stages) {
      full(threadIdx.x).initialize(1 + writers + gatherers);
      empty(threadIdx.x).initialize(readers);
    }
  }

  // Hands a stage back to the producer. Every warp that has read the stage calls this, after its
  // wgmmas on the stage have completed.
  RABBET_FUNCTION static void release(unsigned stage) {
    const int lane = lane_number();
    if constexpr (multicasts) {
      if (lane < cluster) {
        empty(stage).arrive_in_cta(lane);
      }
    } else if (lane == 0) {
      empty(stage).arrive();
    }
  }
};

// Stages that are lent to the epilogue, which sees them as its `Loan`.
template <class Config>
struct StageLoan {
  using Ring = Pipeline<Config>;
  static constexpr int stage_bytes = Ring::stage_bytes;

  unsigned first = 0;

  // The place in the ring of the loan's `number`th stage.
  RABBET_FUNCTION unsigned stage(unsigned number) const {
    const unsigned place = first + number;
    return place < Ring::stages ? place : place - Ring::stages;
  }

  // The epilogue used the stages through the generic proxy, and TMA overwrites them next. Every
  // lane needs the fence, and `release` signals from one lane for the whole warp.
  template <int count>
  RABBET_FUNCTION void return_stages() const {
    fence_async_proxy();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Ring::release(stage(i));
    }
  }
};

}  // namespace rabbet::hopper
