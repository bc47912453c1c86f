// Hopper's kernel for products with the weights of a softmax between them.
//
// The first product's left operand is called the *queries* and its right one the *keys*; the second
// product's right operand is the *values*. A producer warp loads them (producer.h), consumer
// warpgroups run a main loop, and the GEMM's epilogue takes the result. The forward pass takes the
// softmax online (softmax_consumer.h), and the backward pass computes its weights again from saved
// statistics (weights_consumer.h).
#pragma once

#include "cuda/attention/producer.h"
#include "cuda/attention/split_keys.h"
#include "cuda/attention/weights_consumer.h"
#include "cuda/epilogue/epilogue.h"

namespace rabbet::attention {

template <class Config>
struct TensorMaps {
  TensorMap map[Config::maps];
};

template <class Config, class Arguments, class Result>
RABBET_FUNCTION void run_epilogue(const Arguments& arguments, Tile tile,
                                  epilogue::Warp<Config>& warp, const Result& result) {
  float accumulators[1][Config::Part0::plan.members * Result::count];
  result.spread(accumulators[0]);
  epilogue::Epilogue<epilogue::Warp<Config>, typename Config::Part0, Arguments> epilogue(
      arguments, tile, warp);
  epilogue.start_loads();
  epilogue.fetch_vectors().publish(warp.warpgroup());
  epilogue.run(accumulators);
}

template <class Config, class Arguments>
RABBET_FUNCTION void consume(const TensorMap* maps, const Arguments& arguments, int warp_number) {
  constexpr int splits = Config::tiling.splits;
  epilogue::Warp<Config> warp(warp_number, maps);
  using Consumer = typename Choose<Config::plan.has_softmax, SoftmaxConsumer<Config, Arguments>,
                                   WeightsConsumer<Config, Arguments>>::Type;
  Consumer consumer(arguments, warp_number, warp.faults);
  wait_for_previous_kernel();
  let_next_kernel_start();
#pragma unroll 1
  for (TileMessage tile = consumer.next_tile(); tile.blocks >= 0; tile = consumer.next_tile()) {
    typename Consumer::Result result;
    consumer.run(tile, result);
    if constexpr (splits > 1) {
      const int first_row = tile.row + warp_number * epilogue::mma_strip_rows;
      merge_splits(result, first_row < Config::Scores::rows(arguments));
    }
    if (blockIdx.x % splits == 0) {
      run_epilogue(arguments, {tile.batch, tile.row, 0}, warp, result);
    }
  }
  warp.template finish<Stop::later>(arguments);
}

// The consumers' threads come first in the CTA, then the producer's.
template <class Config, class Arguments>
RABBET_FUNCTION void attend(const TensorMaps<Config>& maps, const Arguments& arguments,
                            int section) {
  constexpr Tiling tiling = Config::tiling;
  constexpr int producer_warp = tiling.consumer_warps();
  // The shuffle tells the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / epilogue::warp_threads, 0) % 16;
  if (warp == producer_warp && lane_number() < Config::maps) {
    prefetch_tensor_map(maps.map[lane_number()]);
  }
  // With few queries memory has time to spare, in which the next kernel can prefetch its weights.
  if constexpr (!tiling.is_persistent()) {
    let_next_kernel_start();
  }
  Rings<Config>::initialize_mbarriers();
  publish_mbarriers<false>();
  if (warp >= producer_warp) {
    if constexpr (tiling.consumers() > 1) {
      give_up_registers<tiling.producer_registers()>();
    }
    if (warp == producer_warp) {
      wait_for_previous_kernel();
      let_next_kernel_start();
      Producer<Config, Arguments>(maps.map, arguments).run(section);
    }
  } else {
    if constexpr (tiling.consumers() > 1) {
      take_registers<tiling.registers()>();
    }
    consume<Config>(maps.map, arguments, warp);
  }
}

}  // namespace rabbet::attention
