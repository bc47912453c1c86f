// A warpgroup's two kinds of product on one block of keys. The caller fences, commits and waits.
#pragma once

#include "cuda/attention/config.h"
#include "cuda/hopper/wgmma.h"

namespace rabbet::attention {

// The descriptor of an operand's `slice`th 16 elements of K, from its row (or column) `first` on.
template <OperandPlan operand, bool k_major>
RABBET_FUNCTION u64 slice_of(unsigned stage, int first, int slice) {
  constexpr int outer = operand.outer();
  constexpr int line_slices = block_k / hopper::wgmma_k;
  using Descriptor = hopper::Descriptor<k_major, outer>;
  const unsigned tile = stage + operand.offset;
  if constexpr (k_major) {
    return Descriptor::at(tile + first * line_bytes)
        .bits(slice / line_slices * outer, slice % line_slices);
  } else {
    return Descriptor::at(tile + first / block_k * outer * line_bytes).bits(0, slice);
  }
}

// scores = the warpgroup's queries times the keys, summed over the head.
template <class Element, OperandPlan queries, OperandPlan keys, int slice = 0>
RABBET_FUNCTION void multiply_scores(float* scores, unsigned query_stage, int warpgroup,
                                     unsigned key_stage) {
  hopper::wgmma<Element, queries.size_is_inner, keys.size_is_inner, (slice > 0)>(
      hopper::Columns<keys.length>{}, scores,
      slice_of<queries, queries.size_is_inner>(query_stage, warpgroup * panel_rows, slice),
      slice_of<keys, keys.size_is_inner>(key_stage, 0, slice));
  if constexpr ((slice + 1) * hopper::wgmma_k < keys.size) {
    multiply_scores<Element, queries, keys, slice + 1>(scores, query_stage, warpgroup, key_stage);
  }
}

// sums += the weights times the values, summed over the block's keys.
template <class Element, OperandPlan values>
RABBET_FUNCTION void add_weighted(float* sums, const u32* weights, unsigned stage) {
  constexpr bool k_major = !values.size_is_inner;
#pragma unroll
  for (int slice = 0; slice < values.length / hopper::wgmma_k; ++slice) {
    hopper::wgmma_from_registers<Element, k_major>(hopper::Columns<values.width()>{}, sums,
                                                   weights + 4 * slice,
                                                   slice_of<values, k_major>(stage, 0, slice));
  }
}

}  // namespace rabbet::attention
