// The kernel of a product with up to 64 rows, whose time is that of reading its right operands.
//
// It is a split-K GEMM. A cluster takes one tile of columns of one part, and each of its CTAs a
// range of K. After the main loop the CTAs share out the rows, and each adds up the partial sums of
// its rows and runs the epilogue on them.
#pragma once

#include "cuda/epilogue/epilogue.h"
#include "cuda/few_rows/computing_main_loop.h"
#include "cuda/few_rows/main_loop.h"
#include "cuda/few_rows/split_k.h"
#include "cuda/few_rows/stage_scales.h"

namespace rabbet::few_rows {

// The kernel's parameter that describes the operands. The host's `operand_words` fills it in.
template <class Config>
struct Operands : CommonOperands {
  struct Part : PartColumns {
    Operand rights[Config::tiling.members];
  };

  Part parts[Config::Parts::count];
};

template <class Arguments>
RABBET_FUNCTION Window window_of(const Arguments& arguments, const Operand& operand, int batch,
                                 int lines, int length) {
  const u16* start = reinterpret_cast<const u16*>(arguments.word[operand.word]) + operand.offset +
                     batch * operand.batch_stride;
  return {start, operand.line_stride, operand.word == 0 ? 0 : lines, length};
}

// Takes this CTA's rows through the epilogue, as many at a time as give each thread one run.
template <class Config, class Part, class Arguments>
RABBET_FUNCTION void run_epilogue(const Arguments& arguments, const SplitK<Config>& split_k,
                                  Tile tile, int rows) {
  using Shape = epilogue::Fragments<Config>;
  constexpr Tiling tiling = Config::tiling;
  epilogue::Warp<Config> warp(threadIdx.x / epilogue::warp_threads);
  constexpr int own_rows = tiling.own_rows();
  constexpr int rows_at_once = Shape::panel_rows / tiling.split_k;
#pragma unroll 1
  for (int first = 0; first < own_rows; first += rows_at_once, tile.row += Shape::panel_rows) {
    const int own_row = first + threadIdx.x / Shape::layout.row_lanes;
    const bool exists = own_row * tiling.split_k + SplitK<Config>::Ctas::rank() < rows;
    if (!__any_sync(~0U, exists)) {
      break;
    }
    epilogue::SumOf<Part> accumulators[1][Part::plan.members * tiling.run_width];
    split_k.reduce(exists ? own_row : 0, Shape::column_of_run(0), accumulators[0]);
    epilogue::Epilogue<decltype(warp), Part, Arguments>(arguments, tile, warp).run(accumulators);
  }
  warp.template finish<Stop::assertion>(arguments);
}

// Calls f with the `number`th of the parts.
template <class F, class Part, class... Later>
RABBET_FUNCTION void visit_part(List<Part, Later...>, int number, F f) {
  if (sizeof...(Later) == 0 || number == 0) {
    f(Part{});
  } else if constexpr (sizeof...(Later) > 0) {
    visit_part(List<Later...>{}, number - 1, f);
  }
}

template <class Config, class Programs, class Arguments>
RABBET_FUNCTION void run(Programs, const Arguments& arguments, const Operands<Config>& operands) {
  using Ctas = typename SplitK<Config>::Ctas;
  constexpr Tiling tiling = Config::tiling;
  constexpr int used_columns = Config::Part0::plan.used_width;  // the same for every part
  extern __shared__ __align__(128) f32 memory[];

  const u32 cluster = blockIdx.x / tiling.split_k;
  const int batch = cluster / u32(operands.tiles);
  const int tile = cluster % u32(operands.tiles);
  int number = 0;
#pragma unroll
  for (int i = 1; i < Config::Parts::count; ++i) {
    number = tile >= operands.parts[i].first_tile ? i : number;
  }
  const auto& part = operands.parts[number];
  const int column = (tile - part.first_tile) * used_columns;
  const int end_column = ::min(int(part.columns), column + used_columns);
  const int k = operands.k;
  const int k_blocks = divide_up(k, tiling.block_k);
  const int first_k_block = k_blocks * Ctas::rank() / tiling.split_k;
  const int skipped = first_k_block * tiling.block_k;

  constexpr bool computes = tiling.fetched_blocks > 0;
  typename Choose<computes, ComputingMainLoop<Config>, MainLoop<Config>>::Type main_loop;
  main_loop.k_blocks = k_blocks * (Ctas::rank() + 1) / tiling.split_k - first_k_block;
  main_loop.left = window_of(arguments, operands.left, batch, operands.rows, k).skip(0, skipped);
  if constexpr (computes) {
    visit_part(typename Config::Parts{}, number, [&]<class Part>(Part) {
      main_loop.template multiply<typename Part::Rights>(__cvta_generic_to_shared(memory),
                                                         arguments, {batch, 0, column}, skipped,
                                                         operands.prefetched_k_blocks);
    });
  } else {
#pragma unroll
    for (int i = 0; i < tiling.members; ++i) {
      const Operand& right = part.rights[i];
      main_loop.rights[i] =
          tiling.right_k_major
              ? window_of(arguments, right, batch, end_column, k).skip(column, skipped)
              : window_of(arguments, right, batch, k, end_column).skip(skipped, column);
    }
    main_loop.prefetch_weights(operands.prefetched_k_blocks);
    wait_for_previous_kernel();
    main_loop.multiply(__cvta_generic_to_shared(memory), [&](int k_block) {
      typename Choose<Config::scaled, StageScales<Config>, NoScales>::Type scales;
      if constexpr (Config::scaled) {
        visit_part(typename Config::Parts{}, number, [&](auto own) {
          scales.fetch(own, arguments, {batch, 0, column}, skipped + k_block * tiling.block_k);
        });
      }
      return scales;
    });
  }
  const SplitK<Config> split_k(memory);
  split_k.exchange(main_loop, operands.rows);
  visit_part(typename Config::Parts{}, number, [&]<class Part>(Part) {
    run_epilogue<Config, Part>(arguments, split_k, {batch, Ctas::rank(), column},
                               Part::Program::rows(arguments));
  });
}

}  // namespace rabbet::few_rows
