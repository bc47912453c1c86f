// Merges the results of a cluster's CTAs, which have shared out one tile's blocks of keys.
//
// Each leaves its result in its own rings, which it needs no more: such a CTA has only one tile.
// The first reads them through distributed shared memory, and adds them in the order of their
// ranks.
#pragma once

#include "cuda/attention/softmax_consumer.h"

namespace rabbet::attention {

// Threads that have ended count as having arrived.
RABBET_FUNCTION void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Where this thread keeps its `number`th four floats.
template <class Config>
RABBET_FUNCTION int place_of_quad(int number) {
  return Config::plan.key_ring.start + (number * warpgroup_threads + threadIdx.x) * sizeof(float4);
}

template <class Config>
RABBET_FUNCTION float4 read_quad(int number, int rank) {
  float4 quad;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(quad.x), "=f"(quad.y), "=f"(quad.z), "=f"(quad.w)
               : "r"(address_in_cta(shared_address(place_of_quad<Config>(number)), rank))
               : "memory");
  return quad;
}

template <class Config>
RABBET_FUNCTION void add_result_of(int rank, WeightedSums<Config>& result) {
  constexpr int quads = WeightedSums<Config>::count / 4;
  using Totals = RunningTotals<Config>;
  const float4 theirs = read_quad<Config>(quads, rank);
  const float maxima[] = {theirs.x, theirs.y};
  const float sums[] = {theirs.z, theirs.w};
  float own_factors[thread_rows];
  float factors[thread_rows];
#pragma unroll
  for (int row = 0; row < thread_rows; ++row) {
    Totals& totals = result.totals;
    const float grown = scalar::max(totals.maximum[row], maxima[row]);
    own_factors[row] = Totals::weight(totals.maximum[row], Totals::centre_of(grown));
    factors[row] = Totals::weight(maxima[row], Totals::centre_of(grown));
    totals.maximum[row] = grown;
    totals.sum[row] = fmaf(sums[row], factors[row], totals.sum[row] * own_factors[row]);
  }
  result.rescale(own_factors);
#pragma unroll
  for (int i = 0; i < quads; ++i) {
    const float4 quad = read_quad<Config>(i, rank);
    const float terms[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      result.sums[4 * i + j] = fmaf(terms[j], factors[row_of_element(j)], result.sums[4 * i + j]);
    }
  }
}

// Every thread of every consumer calls this. A warp with no row in the space need not take part.
template <class Config>
RABBET_FUNCTION void merge_splits(WeightedSums<Config>& result, bool has_rows) {
  constexpr int quads = WeightedSums<Config>::count / 4;
  const bool is_first = blockIdx.x % Config::tiling.splits == 0;
  sync_threads(epilogue::tile_barrier, warpgroup_threads);  // all wgmmas have read the rings
  if (has_rows && !is_first) {
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      const float* sums = result.sums + 4 * i;
      shared_at<float4>(place_of_quad<Config>(i)) = {sums[0], sums[1], sums[2], sums[3]};
    }
    const auto& [maximum, sum] = result.totals;
    shared_at<float4>(place_of_quad<Config>(quads)) = {maximum[0], maximum[1], sum[0], sum[1]};
  }
  sync_cluster();
  if (has_rows && is_first) {
#pragma unroll 1
    for (int rank = 1; rank < Config::tiling.splits; ++rank) {
      add_result_of(rank, result);
    }
  }
  sync_cluster();  // the others' memory must last until it has been read
}

}  // namespace rabbet::attention
