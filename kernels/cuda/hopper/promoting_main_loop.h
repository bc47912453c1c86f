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

// One thread's scales of a tile: those of the current K block, and the next one's on their way.
template <class Config, class Part, class Arguments, bool = Config::scaled>
class BlockScales {
 public:
  using Corner = epilogue::Strip<Part, Arguments>;

  // `row` is the thread's first within the tile.
  RABBET_FUNCTION BlockScales(const Corner& corner, int row, int first_k_block)
      : corner_(corner), row_(corner.row + row), k_block_(first_k_block - 1) {
    fetch_next();
  }

  RABBET_FUNCTION void fetch_next() {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      left_[i] = scale_at<typename Config::LeftScales, Stop::later>(
          corner_.arguments, corner_.batch, row_ + i / 2 * panel_rows + i % 2 * 8, k_block_ + 1);
    }
#pragma unroll
    for (int i = 0; are_few && i < groups; ++i) {
      right_[i] = fetch_right(k_block_ + 1, i * shared, 0);
    }
  }

  // Multiplying here frees the registers for the next loads. A copy would wait for those.
  RABBET_FUNCTION void advance() {
    ++k_block_;
#pragma unroll
    for (int i = 0; i < rows * groups; ++i) {
      factors_[i] = are_few ? left_[i / groups] * right_[i % groups] : left_[i];
    }
    pin(factors_);
  }

  // For element `number` of a panel's accumulators.
  RABBET_FUNCTION f32 of(int panel, int number) const {
    const int row = 2 * panel + number / 2 % 2;
    const int column = number / 4 * 8;
    if constexpr (are_few) {
      return factors_[row * groups + column / shared];
    } else {
      return factors_[row] * fetch_right(k_block_, column, lane_number() % 4 * 2 + number % 2);
    }
  }

 private:
  static constexpr Tiling tiling = Config::tiling;
  static constexpr int rows = 2 * tiling.panels();
  static constexpr int shared = Part::rights.scale_columns;
  // Whether the right operands' scales are held in registers, and not loaded as they are needed.
  static constexpr bool are_few = shared >= 32;
  static constexpr int groups = are_few ? tiling.columns / shared : 1;

  // `column` is one of the tile, and the scale is that of `along` columns further on.
  RABBET_FUNCTION f32 fetch_right(int k_block, int column, int along) const {
    constexpr int width = Part::plan.width;
    return member_scale_at<Stop::later>(typename Part::RightScales{}, column / width,
                                        corner_.arguments, corner_.batch, k_block,
                                        corner_.column + column % width + along);
  }

  Corner corner_;
  int row_, k_block_;
  f32 left_[rows], right_[groups], factors_[rows * groups];
};

template <class Config, class Part, class Arguments>
class BlockScales<Config, Part, Arguments, false> {
 public:
  RABBET_FUNCTION BlockScales(const epilogue::Strip<Part, Arguments>&, int, int) {}
  RABBET_FUNCTION void fetch_next() {}
  RABBET_FUNCTION void advance() {}
  RABBET_FUNCTION f32 of(int, int) const { return 1; }
};

template <class Config>
class PromotingConsumer : public WgmmaConsumer<Config> {
 public:
  using Base = WgmmaConsumer<Config>;
  using Accumulators = typename Base::Accumulators;
  using Base::Base;

  // Multiplies and promotes all K blocks, which leaves nothing for `finish`.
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
    BlockScales<Config, Part, Arguments> scales(corner, first_row, range.first);
#pragma unroll 1
    for (int i = 0; i < range.count; ++i) {
      scales.advance();
      multiply_stage(accumulators, scales);
    }
  }

  RABBET_FUNCTION void finish(Accumulators& /*accumulators*/) const {}

 private:
  static constexpr Tiling tiling = Config::tiling;
  static constexpr int width = Config::main_loop.promoted_columns;
  static constexpr int pieces_across = tiling.columns / width;
  static constexpr int pieces = tiling.panels() * pieces_across;
  using Ring = Pipeline<Config>;

  template <class Scales>
  RABBET_FUNCTION void multiply_stage(Accumulators& accumulators, Scales& scales) {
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
      if (piece == 0) {
        scales.fetch_next();
      }
      wgmma_wait<0>();
      pin(sums);
      if (piece == pieces - 1) {
        Ring::release(at.stage);
      }
#pragma unroll
      for (int i = 0; i < width / 2; ++i) {
        f32& total = accumulators[panel][column / 2 + i];
        total = fmaf(sums[i], scales.of(panel, column / 2 + i), total);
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
