// The warp-specialised GEMM for Hopper: persistent CTAs of one producer warpgroup and two or three
// consumer warpgroups.
//
// This file only joins three pieces, none of which includes another. The *tile scheduler* says
// which tiles a CTA takes, and over which K blocks (tile_scheduler.h). The *main loop* turns a tile
// into accumulators (main_loop.h). The *epilogue* runs the part's program on them (cuda/epilogue/).
//
// Cooperative consumers split each tile's rows. In ping-pong they take whole tiles in turn, so that
// one's epilogue runs during the other's main loop.
#pragma once

#include "cuda/epilogue/epilogue.h"
#include "cuda/hopper/config.h"

namespace rabbet::hopper {

template <class Config>
struct TensorMaps {
  TensorMap map[Config::maps > 0 ? Config::maps : 1];
};

// The named barrier at which a ping-pong consumer waits for its turn, plus that consumer's number.
inline constexpr int turn_barrier = 1;
static_assert(turn_barrier + 2 <= epilogue::first_named_barrier);

template <class Scheduler, class Producer, class Arguments>
RABBET_FUNCTION void produce(const TensorMap* maps, const Arguments& arguments, int k_blocks) {
  const Scheduler scheduler(arguments, k_blocks);
  Producer producer(maps, arguments);
  wait_for_previous_kernel();
  let_next_kernel_start();
#pragma unroll 1
  for (auto at = scheduler.first(); scheduler.exists(at); at = scheduler.after(at)) {
    scheduler.visit(
        at, [&](auto part, Tile tile) { producer.load(part, tile, scheduler.k_range(at)); });
  }
  producer.drain();
}

// For a main loop that gives the producer's other warps work (operand_loop.h).
template <class Scheduler, class Reader, class Arguments>
RABBET_FUNCTION void read_operands(const Arguments& arguments, int k_blocks, int number) {
  const Scheduler scheduler(arguments, k_blocks);
  Reader reader(arguments, number);
  wait_for_previous_kernel();
#pragma unroll 1
  for (auto at = scheduler.first(); scheduler.exists(at); at = scheduler.after(at)) {
    scheduler.visit(at,
                    [&](auto part, Tile tile) { reader.read(part, tile, scheduler.k_range(at)); });
  }
}

template <class Config, class Scheduler, class MainLoop, class Arguments>
RABBET_FUNCTION void consume(const TensorMap* maps, const Arguments& arguments, int k_blocks,
                             int warp_number) {
  constexpr bool pingpong = Config::tiling.is_pingpong();
  constexpr int both = 2 * warpgroup_threads;
  const Scheduler scheduler(arguments, k_blocks);
  epilogue::Warp<Config, typename MainLoop::Loan> warp(warp_number, maps);
  const int warpgroup = warp.warpgroup();
  typename MainLoop::Consumer consumer(warpgroup);
  auto at = scheduler.first();
  if (pingpong && warpgroup == 1) {
    consumer.skip(scheduler.k_range(at));
    at = scheduler.after(at);
  }
  wait_for_previous_kernel();
  let_next_kernel_start();

#pragma unroll 1
  for (; scheduler.exists(at); at = scheduler.after(at, pingpong ? 2 : 1)) {
    scheduler.visit(at, [&](auto part, Tile tile) {
      using Part = decltype(part);
      const epilogue::Epilogue<decltype(warp), Part, Arguments> ahead(arguments, tile, warp);
      auto vectors = ahead.fetch_vectors();
      ahead.start_loads();
      typename MainLoop::Consumer::Accumulators accumulators;
      // Taking turns also keeps a consumer from mistaking an earlier lap of the ring for its own.
      if (pingpong && at != scheduler.first()) {
        sync_threads(turn_barrier + warpgroup, both);
      }
      consumer.start(
          accumulators, scheduler.k_range(at),
          epilogue::Strip<Part, Arguments>{arguments, tile.batch, tile.row, tile.column});
      if (pingpong && scheduler.exists(scheduler.after(at))) {
        signal_threads(turn_barrier + 1 - warpgroup, both);
      }
      if constexpr (Part::plan.borrowed_stages > 0) {
        ahead.load_into(consumer.template lend_stages<Part::plan.borrowed_stages>());
      }
      consumer.finish(accumulators);
      vectors.publish(warpgroup);
      epilogue::run_with_interior_copy<Part>(arguments, tile, warp, accumulators);
    });
    if (pingpong) {
      consumer.skip(scheduler.k_range(scheduler.after(at)));
    }
  }
  // An assertion would be a call, which rules out setmaxnreg.
  warp.template finish<Stop::later>(arguments);
}

// The consumers' threads come first in the CTA, then the producers'.
template <class Config, class Scheduler, class MainLoop, class Arguments>
RABBET_FUNCTION void gemm(const TensorMaps<Config>& maps, const Arguments& arguments,
                          int k_blocks) {
  constexpr Tiling tiling = Config::tiling;
  constexpr int producer_warp = tiling.consumer_warps();
  // The shuffle tells the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / epilogue::warp_threads, 0) % 16;
  if (warp == producer_warp && lane_number() < Config::maps) {
    prefetch_tensor_map(maps.map[lane_number()]);
  }
  Scheduler::prepare(arguments, k_blocks);
  MainLoop::initialize_mbarriers();
  epilogue::Merger<Config>::initialize_mbarriers();
  publish_mbarriers<(tiling.cluster() > 1)>();
  constexpr bool has_readers = requires {
    typename MainLoop::template Reader<Arguments>;
  };
  // Readers need more registers than the producer, and two consumers can spare some.
  constexpr int spared = has_readers && tiling.consumers() == 2 ? 8 : 0;
  if (warp >= producer_warp) {
    give_up_registers<tiling.producer_registers() + 2 * spared>();
    if constexpr (has_readers) {
      if (warp > producer_warp) {
        using Reader = typename MainLoop::template Reader<Arguments>;
        return read_operands<Scheduler, Reader>(arguments, k_blocks, warp - producer_warp - 1);
      }
    }
    if (tiling.computes_operands() || (warp == producer_warp && is_elected())) {
      produce<Scheduler, typename MainLoop::Producer>(maps.map, arguments, k_blocks);
    } else if constexpr (tiling.gathers_left) {
      if (warp >= producer_warp + epilogue::warpgroup_warps - gathering_warps) {
        produce<Scheduler, typename MainLoop::Gatherer>(maps.map, arguments, k_blocks);
      }
    }
  } else {
    take_registers<tiling.registers() - spared>();
    consume<Config, Scheduler, MainLoop>(maps.map, arguments, k_blocks, warp);
  }
}

}  // namespace rabbet::hopper
