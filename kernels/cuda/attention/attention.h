// Hopper's kernel for two products with an online softmax between them.
//
// The first product's left operand is called the *queries* and its right one the *keys*; the second
// product's right operand is the *values*. A producer warp loads them (producer.h), consumer
// warpgroups run the main loop (consumer.h), and the GEMM's epilogue takes the result.
#pragma once

#include "cuda/attention/producer.h"
#include "cuda/attention/split_keys.h"
#include "cuda/epilogue/epilogue.h"

namespace rabbet::op {

template <class T, class Site, class V>
RABBET_FUNCTION void yield(Site& site, const V& value) {
  site.yield(value);
}

}  // namespace rabbet::op

namespace rabbet::attention {

template <class Config>
struct TensorMaps {
  TensorMap map[Config::maps];
};

template <class Config, class Arguments>
RABBET_FUNCTION void run_epilogue(const Arguments& arguments, Tile tile,
                                  epilogue::Warp<Config>& warp,
                                  const WeightedSums<Config>& result) {
  constexpr int count = WeightedSums<Config>::count;
  constexpr float scale = Config::plan.scale;
  float accumulators[1][members * count];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    accumulators[0][i] = result.sums[i];
    accumulators[0][maximum_member * count + i] = result.totals.maximum[row_of_element(i)] * scale;
    accumulators[0][sum_member * count + i] = result.totals.sum[row_of_element(i)];
  }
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
  Consumer<Config, Arguments> consumer(arguments, warp_number, warp.faults);
  wait_for_previous_kernel();
  let_next_kernel_start();
#pragma unroll 1
  for (TileMessage tile = consumer.next_tile(); tile.blocks >= 0; tile = consumer.next_tile()) {
    WeightedSums<Config> result;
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
