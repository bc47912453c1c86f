// The skeleton of a product with up to 64 rows, whose time is that of reading its right operands.
//
// A cluster takes one tile of columns of one part, and each of its blocks a range of the depth. The
// blocks stream their weights through a ring of stages in shared memory, then share out the rows,
// add each row's sums in a fixed order, and run the part's program on them.
//
// Config: Type, of the operands; threads; cluster; parts; members, the most right operands in a
// part; depth_is_contiguous, in those; rows, columns and depth of a stage; stages; used_columns,
// of a tile; group_lanes, the lanes that share a group in each part; ragged.
#pragma once

#include "cuda/few_rows/epilogue.h"
#include "cuda/few_rows/product.h"

namespace rabbet::few_rows {

// In elements. The argument `word` holds the buffer's address; it is 0 for an absent member.
struct Operand {
  i64 word, offset, batch_stride, line_stride;
};

template <class Config>
struct Operands {
  struct Part {
    i64 first_tile, columns;
    Operand rights[Config::members];
  };

  i64 rows, depth, tiles, prefetched_steps;
  Operand left;
  Part parts[Config::parts];
};

template <class Arguments>
RABBET_FUNCTION Window window_of(const Arguments& arguments, const Operand& operand, int batch,
                                 int lines, int length) {
  const u16* start = reinterpret_cast<const u16*>(arguments.word[operand.word]) + operand.offset +
                     batch * operand.batch_stride;
  return {start, operand.line_stride, operand.word == 0 ? 0 : lines, length};
}

template <class Config, int number = 0, class Program, class... Others, class Arguments>
RABBET_FUNCTION void run_part(List<Program, Others...>, int part, const Arguments& arguments,
                              const f32* sums, int batch, int column) {
  if (sizeof...(Others) == 0 || part == number) {
    run_epilogue<Config, Program, Config::group_lanes[number]>(arguments, sums, batch, column);
  } else if constexpr (sizeof...(Others) > 0) {
    run_part<Config, number + 1>(List<Others...>{}, part, arguments, sums, batch, column);
  }
}

template <class Config, class Programs, class Arguments>
RABBET_FUNCTION void run(Programs programs, const Arguments& arguments,
                         const Operands<Config>& operands) {
  using Blocks = typename Division<Config>::Blocks;
  extern __shared__ __align__(128) f32 memory[];

  const u32 cluster = blockIdx.x / Config::cluster;
  const int batch = cluster / u32(operands.tiles);
  const int tile = cluster % u32(operands.tiles);
  int number = 0;
#pragma unroll
  for (int i = 1; i < Config::parts; ++i) {
    number = tile >= operands.parts[i].first_tile ? i : number;
  }
  const auto& part = operands.parts[number];
  const int column = (tile - part.first_tile) * Config::used_columns;
  const int end_column = ::min(int(part.columns), column + Config::used_columns);
  const int depth = operands.depth;
  const int steps = divide_up(depth, Config::depth);
  const int first_step = steps * Blocks::rank() / Config::cluster;
  const int skipped = first_step * Config::depth;

  Product<Config> product;
  product.steps = steps * (Blocks::rank() + 1) / Config::cluster - first_step;
  product.left = window_of(arguments, operands.left, batch, operands.rows, depth).skip(0, skipped);
#pragma unroll
  for (int i = 0; i < Config::members; ++i) {
    const Operand& right = part.rights[i];
    product.rights[i] =
        Config::depth_is_contiguous
            ? window_of(arguments, right, batch, end_column, depth).skip(column, skipped)
            : window_of(arguments, right, batch, depth, end_column).skip(skipped, column);
  }

  product.prefetch_weights(operands.prefetched_steps);
  wait_for_previous_kernel();
  product.multiply(__cvta_generic_to_shared(memory));
  product.gather_sums(memory, operands.rows);
  run_part<Config>(programs, number, arguments, memory, batch, column);
}

}  // namespace rabbet::few_rows
