// The main loop for fp8 with f32 sums.
//
// An fp8 wgmma keeps about 14 bits of its sums. So each K block starts from zero in registers of
// its own, and is then *promoted*: multiplied by its scales and added to the accumulators in f32.
// Those registers hold one *piece* of the tile, a panel's `promoted_columns`. While one warpgroup
// promotes a piece, the others keep the tensor cores busy.
#pragma once

#include "cuda/block_scales.h"
#include "cuda/epilogue/strip.h"
#include "cuda/hopper/main_loop.h"

namespace rabbet::hopper {

// One thread's scales of one K block.
template <class Config, class Part, bool = Config::scaled>
class BlockScales {
 public:
  template <class Corner>
  RABBET_FUNCTION BlockScales(const Corner& corner, int first_row, int k_block)
      : k_block_(k_block) {
#pragma unroll
    for (int i = 0; i < 2 * tiling.panels(); ++i) {
      const int row = corner.row + first_row + i / 2 * panel_rows + i % 2 * 8;
      left_[i / 2][i % 2] = scale_at<typename Config::LeftScales, Stop::later>(
          corner.arguments, corner.batch, row, k_block);
    }
#pragma unroll
    for (int i = 0; are_few && i < tiling.columns / shared; ++i) {
      right_[i] = fetch_right(corner, i * shared, 0);
    }
  }

  // For element `number` of a panel's accumulators.
  template <class Corner>
  RABBET_FUNCTION f32 of(const Corner& corner, int panel, int number) const {
    const int column = number / 4 * 8;
    return left_[panel][number / 2 % 2] *
           (are_few ? right_[column / shared]
                    : fetch_right(corner, column, lane_number() % 4 * 2 + number % 2));
  }

 private:
  static constexpr Tiling tiling = Config::tiling;
  static constexpr int shared = Part::rights.scale_columns;
  static constexpr bool are_few = shared >= 32;  // and so are held in registers

  // `column` is one of the tile, and the scale is that of `along` columns further on.
  template <class Corner>
  RABBET_FUNCTION f32 fetch_right(const Corner& corner, int column, int along) const {
    constexpr int width = Part::plan.width;
    return member_scale_at<Stop::later>(typename Part::RightScales{}, column / width,
                                        corner.arguments, corner.batch, k_block_,
                                        corner.column + column % width + along);
  }

  int k_block_;
  f32 left_[tiling.panels()][2];
  f32 right_[are_few ? tiling.columns / shared : 1];
};

template <class Config, class Part>
class BlockScales<Config, Part, false> {
 public:
  template <class Corner>
  RABBET_FUNCTION BlockScales(const Corner&, int, int) {}

  template <class Corner>
  RABBET_FUNCTION f32 of(const Corner&, int, int) const {
    return 1;
  }
};

template <class Config>
class PromotingConsumer : public WgmmaConsumer<Config> {
 public:
  using Base = WgmmaConsumer<Config>;
  using Accumulators = typename Base::Accumulators;
  using Base::Base;

  // Multiplies all K blocks. Each one's scales are asked for a block ahead.
  template <class Part, class Arguments>
  RABBET_FUNCTION void start(Accumulators& accumulators, KRange range,
                             const epilogue::Strip<Part, Arguments>& corner) {
#pragma unroll
    for (int i = 0; i < tiling.accumulators(); ++i) {
      accumulators[i / (tiling.columns / 2)][i % (tiling.columns / 2)] = 0;
    }
    const int warp = threadIdx.x / epilogue::warp_threads % epilogue::warpgroup_warps;
    const int first_row =
        this->left_offset_ / line_bytes + warp * epilogue::mma_strip_rows + lane_number() / 4;
    BlockScales<Config, Part> next(corner, first_row, range.first);
#pragma unroll 1
    for (int k_block = range.first; k_block < range.first + range.count; ++k_block) {
      const BlockScales<Config, Part> scales = next;
      next = {corner, first_row, k_block + 1};
      multiply_stage(accumulators, [&](int panel, int i) { return scales.of(corner, panel, i); });
    }
  }

  RABBET_FUNCTION void finish(Accumulators& /*accumulators*/) const {}

 private:
  static constexpr Tiling tiling = Config::tiling;
  static constexpr int width = Config::main_loop.promoted_columns;
  static constexpr int pieces_across = tiling.columns / width;
  static constexpr int pieces = tiling.panels() * pieces_across;
  using Ring = Pipeline<Config>;

  template <class Scale>
  RABBET_FUNCTION void multiply_stage(Accumulators& accumulators, Scale scale) {
    auto& at = this->at_;
    const unsigned stage = shared_address(at.stage * Ring::stage_bytes);
    const auto left = Descriptor<true>::at(stage + this->left_offset_);
    const auto right = Descriptor<true>::at(stage + tiling.rows * line_bytes);
    Ring::full(at.stage).wait(at.parity);
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      const int panel = piece / pieces_across;
      const int column = piece % pieces_across * width;
      f32 sums[width / 2];
      wgmma_fence();
      Base::template multiply<false>(Columns<width>{}, sums, left.bits(panel * panel_rows, 0),
                                     right.bits(column, 0));
#pragma unroll
      for (int slice = 1; slice < block_k / wgmma_k; ++slice) {
        Base::template multiply<true>(Columns<width>{}, sums, left.bits(panel * panel_rows, slice),
                                      right.bits(column, slice));
      }
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums);
      if (piece == pieces - 1) {
        Ring::release(at.stage);
      }
#pragma unroll
      for (int i = 0; i < width / 2; ++i) {
        f32& total = accumulators[panel][column / 2 + i];
        total = fmaf(sums[i], scale(panel, column / 2 + i), total);
      }
      // The next piece needs the registers of these sums.
      pin(accumulators[panel]);
    }
    at.advance();
  }
};

template <class Config>
struct PromotingMainLoop : WgmmaMainLoop<Config> {
  using Consumer = PromotingConsumer<Config>;
};

}  // namespace rabbet::hopper
