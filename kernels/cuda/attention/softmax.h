// One block's step of the online softmax, on a thread's accumulators of the first product.
//
// A thread has scores of two rows. Element 2 * run + i belongs to row `run % 2`.
#pragma once

#include "cuda/attention/score_program.h"

namespace rabbet::attention {

RABBET_FUNCTION constexpr int row_of_element(int element) {
  return element / 2 % thread_rows;
}

// The running totals of a thread's rows.
template <class Config>
struct RunningTotals {
  // From a score to the exponent of 2 that gives its weight.
  static constexpr float slope = Config::plan.scale * 1.4426950408889634;
  // Up to this exponent, rounding the maximum's product with the slope changes no weight by 1e-4.
  static constexpr float largest_folded = 1024;

  float maximum[thread_rows] = {-op::infinity<f32>(), -op::infinity<f32>()};
  float sum[thread_rows] = {};  // of this thread's weights alone, until `finish`

  // What the scores are measured from. A row that has seen only -inf keeps weights of 0.
  RABBET_FUNCTION static float centre_of(float maximum) {
    return maximum == -op::infinity<f32>() ? 0 : maximum;
  }

  RABBET_FUNCTION static float weight(float score, float centre) {
    return scalar::approximate_exp2((score - centre) * slope);
  }

  // Turns the scores into weights, and gives the factor that earlier weights now lack.
  template <int count>
  RABBET_FUNCTION void take(float (&scores)[count], float (&factors)[thread_rows]) {
    float grown[thread_rows] = {maximum[0], maximum[1]};
#pragma unroll
    for (int i = 0; i < count; ++i) {
      grown[row_of_element(i)] = scalar::max(grown[row_of_element(i)], scores[i]);
    }
    float centres[thread_rows];
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
#pragma unroll
      for (int distance = 1; distance < row_lanes; distance *= 2) {
        grown[row] = scalar::max(grown[row], __shfl_xor_sync(~0U, grown[row], distance));
      }
      centres[row] = centre_of(grown[row]);
      factors[row] = weight(maximum[row], centres[row]);
      maximum[row] = grown[row];
      sum[row] *= factors[row];
    }
    // A mask of the lowest finite number makes such centres.
    if (__any_sync(~0U, fmaxf(fabsf(centres[0]), fabsf(centres[1])) > largest_folded / slope)) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        scores[i] -= centres[row_of_element(i)];
      }
      centres[0] = centres[1] = 0;
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const float offset = centres[row_of_element(i)] * -slope;
      scores[i] = scalar::approximate_exp2(fmaf(scores[i], slope, offset));
      sum[row_of_element(i)] += scores[i];
    }
  }

  RABBET_FUNCTION void finish() {
#pragma unroll
    for (float& total : sum) {
#pragma unroll
      for (int distance = 1; distance < row_lanes; distance *= 2) {
        total += __shfl_xor_sync(~0U, total, distance);
      }
    }
  }
};

}  // namespace rabbet::attention
