// The skeleton of a loop kernel without reductions, some of whose accesses run along the rows.
// Each CTA takes a square tile, and those accesses pass through shared memory.
//
// The generated Config has:
//   threads  of a CTA
//   tile     the side of the tile
//   ragged   whether the last run of a row may be short
//   vectors  for each access, the rows that one aligned load or store takes; 0 if not transposed
#pragma once

#include "cuda/fetch_ahead.h"

namespace rabbet::transpose {

// Where an element of a transposed access lies in shared memory. The tile is column-major, and its
// 16-byte vectors are swizzled so that neighbouring runs of a row lie in different banks.
template <class Config, class Program, class A>
RABBET_FUNCTION void* staged(u32 row, u32 column) {
  constexpr int column_bytes = Config::tile * sizeof(typename A::Type);
  __shared__ alignas(16) char tile[Config::tile * column_bytes];
  const u32 swizzle = column / Program::width * 16 % column_bytes;
  return tile + column * column_bytes + (row * sizeof(typename A::Type) ^ swizzle);
}

template <class Config, class A>
inline constexpr int vector_of = Config::vectors[A::id];

template <class Config, class Program, class Arguments>
struct Site : AheadSite<Program, Arguments, Config::ragged> {
  using Ahead = AheadSite<Program, Arguments, Config::ragged>;
  static constexpr int width = Program::width;

  int tile_row, tile_column;

  template <class... Accesses>
  RABBET_FUNCTION void fetch_untransposed(List<Accesses...>) {
    ((vector_of<Config, Accesses> == 0 ? this->template fetch_ahead<Accesses>() : void()), ...);
  }

  template <class A>
  RABBET_FUNCTION void* staged_lane(int lane) const {
    return staged<Config, Program, A>(tile_row, tile_column + lane);
  }

  template <class A, class... Indices>
  RABBET_FUNCTION auto load(const Indices&... indices) const {
    using T = typename A::Type;
    if constexpr (vector_of<Config, A> == 0) {
      return Ahead::template load<A>(indices...);
    } else if constexpr (A::run == Run::uniform) {
      return unpack(read_packed<T, 1>(staged_lane<A>(0))).lane[0];
    } else {
      op::Lanes<ComputeType<T>, width> values;
#pragma unroll
      for (int i = 0; i < width; ++i) {
        values.lane[i] = unpack(read_packed<T, 1>(staged_lane<A>(i))).lane[0];
      }
      return values;
    }
  }

  template <class A, class V, class... Indices>
  RABBET_FUNCTION void store(const V& value, const Indices&... indices) const {
    if constexpr (vector_of<Config, A> == 0) {
      Ahead::template store<A>(value, indices...);
    } else {
      const auto packed = pack<typename A::Type, width>(value);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        write_packed(staged_lane<A>(i), element_of(packed, i));
      }
    }
  }
};

template <class Config, class Program, class Arguments>
struct Tile {
  using Index = typename Program::Index;

  const Arguments& arguments;
  Index batch, row, column;

  // Copies the tile of a transposed access to shared memory if it is a load, or else from there.
  template <Use use, class A>
  RABBET_FUNCTION void copy() const {
    if constexpr (vector_of<Config, A> != 0 && A::use == use) {
      using T = typename A::Type;
      constexpr int length = vector_of<Config, A>;
      constexpr int per_column = Config::tile / length;
      constexpr int columns_at_once = Config::threads / per_column;
      static_assert(Config::threads % per_column == 0);
      // A thread keeps its rows, so their part of the offset is computed once.
      const int down = threadIdx.x % per_column * length;
#pragma unroll
      for (int first = 0; first < Config::tile; first += columns_at_once) {
        const int across = first + threadIdx.x / per_column;
        if (columns_at_once > Config::tile && across >= Config::tile) {
          break;
        }
        const bool inside =
            row + down < Program::rows(arguments) && column + across < Program::columns(arguments);
        T* global = buffer_at<T>(arguments, A::word) +
                    A::offset(arguments, batch, row + down, column + across);
        void* shared = staged<Config, Program, A>(down, across);
        if constexpr (use == Use::load) {
          write_packed(shared, inside ? read_packed<T, length>(global) : Packed<T, length>{});
        } else if (inside) {
          write_packed(global, read_packed<T, length>(shared));
        }
      }
    }
  }

  template <Use use, class... Accesses>
  RABBET_FUNCTION void copy_each(List<Accesses...>) const {
    (copy<use, Accesses>(), ...);
  }

  RABBET_FUNCTION Site<Config, Program, Arguments> site(u32 run) const {
    constexpr int per_row = Config::tile / Program::width;
    const int down = run / per_row;
    const int across = run % per_row * Program::width;
    const int inside = lanes_inside<Program::width>(row + down < Program::rows(arguments),
                                                    Program::columns(arguments) - column - across);
    return {{{arguments, batch, row + down, column + across, inside}}, down, across};
  }
};

template <class Config, class Program, class Arguments>
RABBET_FUNCTION void run(List<Program>, const Arguments& arguments) {
  using Index = typename Program::Index;
  constexpr typename Program::Accesses accesses;
  constexpr int runs = Config::tile * Config::tile / Program::width / Config::threads;

  __builtin_assume(threadIdx.x < Config::threads);
  const u32 tiles_down = divide_up<Index>(Program::rows(arguments), Config::tile);
  const u32 tiles_across = divide_up<Index>(Program::columns(arguments), Config::tile);
  const u32 band = blockIdx.x / tiles_across;
  const Tile<Config, Program, Arguments> tile{arguments, Index(band / tiles_down),
                                              Index(band % tiles_down) * Config::tile,
                                              Index(blockIdx.x % tiles_across) * Config::tile};

  wait_for_previous_kernel();
  let_next_kernel_start();
  const auto site_of = [&](int i) { return tile.site(i * Config::threads + threadIdx.x); };
  with_sites<runs>(site_of, [&](auto& sites) {
#pragma unroll
    for (int i = 0; i < runs; ++i) {
      sites[i].fetch_untransposed(accesses);
    }
    tile.template copy_each<Use::load>(accesses);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < runs; ++i) {
      run_only_sweep<Program>(sites[i]);
    }
  });
  __syncthreads();
  tile.template copy_each<Use::store>(accesses);
}

}  // namespace rabbet::transpose
