// One block's share of the product: all rows, one tile of columns, and a range of the depth.
#pragma once

#include "cuda/cluster.h"
#include "cuda/few_rows/stream.h"

namespace rabbet::few_rows {

inline constexpr int warp = 32;

// Warps divide the tile's columns among them, and the depth if there are too few columns.
template <class Config>
struct Division {
  using Blocks = Cluster<Config::cluster, 1>;
  static constexpr int warps = Config::threads / warp;
  static constexpr int across = Config::columns / 16 < warps ? Config::columns / 16 : warps;
  static constexpr int deep = warps / across;
  static constexpr int warp_columns = Config::columns / across;

  // Each row's sums are gathered in one block of the cluster, in slices to be added in order.
  static constexpr int slices = Config::cluster * deep;
  static constexpr int own_rows = Config::rows / Config::cluster;
  static constexpr int pitch = Config::members * Config::columns + 8;

  RABBET_FUNCTION static int position(int slice, int own_row, int member, int column) {
    return (slice * own_rows + own_row) * pitch + member * Config::columns + column;
  }
};

template <class Config>
class Product {
 public:
  // Windows start at this block's first column and first depth.
  Window left;
  Window rights[Config::members];
  int steps;

  RABBET_FUNCTION void prefetch_weights(int step_count) const {
    const int depth = ::min(step_count, steps) * Config::depth;
#pragma unroll
    for (int member = 0; member < Config::members; ++member) {
      prefetch<Config::threads>(rights[member],
                                Config::depth_is_contiguous ? Config::columns : depth,
                                Config::depth_is_contiguous ? depth : Config::columns);
    }
  }

  RABBET_FUNCTION void multiply(u32 memory) {
#pragma unroll 1
    for (int step = 1 - Config::stages; step < steps; ++step) {
      if (step >= 0) {
        wait_for_copy_groups<Config::stages - 2>();
        __syncthreads();
      }
      const int ahead = step + Config::stages - 1;
      if (ahead < steps) {
        start_copies(memory + ahead % Config::stages * stage_bytes, ahead * Config::depth);
      }
      // The next kernel prefetches while memory would otherwise stand idle.
      if (ahead + 1 >= steps) {
        let_next_kernel_start();
      }
      close_copy_group();
      if (step >= 0) {
        multiply_stage(memory + step % Config::stages * stage_bytes);
      }
    }
  }

  // Gathers the sums of each of the first `rows` rows in its block, in the place of the stages.
  RABBET_FUNCTION void gather_sums(f32* memory, int rows) const {
    using Blocks = typename Warps::Blocks;
    __syncthreads();
    Blocks::open();
    Blocks::wait_until_open();
    const int slice = Blocks::rank() * Warps::deep + warp_deep();
    // A thread's rows lie 8 apart, so they have one owner.
    const int first_row = lane() / 4;
    const int owner = first_row % Config::cluster;
#pragma unroll
    for (int eighth = 0; eighth < Config::rows / 8; ++eighth) {
      const int row = first_row + 8 * eighth;
#pragma unroll
      for (int i = 0; i < Config::members * fragments; ++i) {
        const int column = first_column() + i % fragments * 8 + lane() % 4 * 2;
        const f32* pair = sums_[eighth / 2][i] + eighth % 2 * 2;
        f32* to = memory + Warps::position(slice, row / Config::cluster, i / fragments, column);
        if (row < rows) {
          Blocks::send(0, owner, reinterpret_cast<float2*>(to), {pair[0], pair[1]});
        }
      }
    }
    const int own_rows = (rows + Config::cluster - 1 - Blocks::rank()) / Config::cluster;
    Blocks::receive(0, own_rows * Warps::slices * Config::members * Config::columns * sizeof(f32));
  }

 private:
  using Warps = Division<Config>;
  using Left = Slab<Config::rows, Config::depth>;
  using Right = typename Choose<Config::depth_is_contiguous, Slab<Config::columns, Config::depth>,
                                Slab<Config::depth, Config::columns>>::Type;
  static constexpr int stage_bytes = Left::bytes + Config::members * Right::bytes;
  static constexpr int fragments = Warps::warp_columns / 8;

  RABBET_FUNCTION static int lane() {
    return threadIdx.x % warp;
  }
  RABBET_FUNCTION static int warp_deep() {
    return threadIdx.x / warp / Warps::across % Warps::deep;
  }
  RABBET_FUNCTION static int first_column() {
    return threadIdx.x / warp % Warps::across * Warps::warp_columns;
  }

  RABBET_FUNCTION void start_copies(u32 stage, int depth) const {
#pragma unroll
    for (int member = 0; member < Config::members; ++member) {
      const Window& right = rights[member];
      start_copy<Right, Config::threads, true>(
          stage + Left::bytes + member * Right::bytes,
          Config::depth_is_contiguous ? right.skip(0, depth) : right.skip(depth, 0));
    }
    start_copy<Left, Config::threads, false>(stage, left.skip(0, depth));
  }

  // Where this lane's line of a 16 x 16 piece of a right operand is.
  RABBET_FUNCTION static u32 right_line(int depth, int column) {
    const int deeper = lane() / 8 % 2 * 8;
    const int further = lane() / 16 * 8;
    if constexpr (Config::depth_is_contiguous) {
      return Right::offset(column + further + lane() % 8, (depth + deeper) / chunk);
    } else {
      return Right::offset(depth + deeper + lane() % 8, (column + further) / chunk);
    }
  }

  RABBET_FUNCTION void multiply_stage(u32 stage) {
#pragma unroll
    for (int first = 0; first < Config::depth; first += 16 * Warps::deep) {
      const int depth = first + 16 * warp_deep();
      u32 lefts[Config::rows / 16][4];
#pragma unroll
      for (int band = 0; band < Config::rows / 16; ++band) {
        load_matrices<false>(lefts[band], stage + Left::offset(band * 16 + lane() % 16,
                                                               depth / chunk + lane() / 16));
      }
#pragma unroll
      for (int i = 0; i < Config::members * fragments; i += 2) {
        const u32 slab = stage + Left::bytes + i / fragments * Right::bytes;
        u32 right[4];
        load_matrices<!Config::depth_is_contiguous>(
            right, slab + right_line(depth, first_column() + i % fragments * 8));
#pragma unroll
        for (int band = 0; band < Config::rows / 16; ++band) {
          multiply_add<typename Config::Type>(sums_[band][i], lefts[band], right[0], right[1]);
          multiply_add<typename Config::Type>(sums_[band][i + 1], lefts[band], right[2], right[3]);
        }
      }
    }
  }

  f32 sums_[Config::rows / 16][Config::members * fragments][4] = {};
};

}  // namespace rabbet::few_rows
