// One step of an online softmax: turns a block of scores into weights, and keeps the totals.
#pragma once

#include "cpu/maths.h"
#include "cpu/packing.h"
#include "cpu/totals.h"

namespace rabbet::cpu {

// exp(x) for an x that is NaN or at most 0. It is never subnormal in f32, since multiplying by such
// a weight is slow. It is shorter than `exp`, and its error grows with -x, as that of x itself
// does.
template <class V>
RABBET_FUNCTION V weight_of(V x) {
  if constexpr (has_f32<V>) {
    // Adding the anchor rounds to an integer, and leaves the biased exponent in the lowest bits.
    const V anchor = splat<V>(0x1.8p23f + 127);
    const V anchored = horner_step(x, splat<V>(1.44269504f), anchor);
    const V r = horner_step(anchored - anchor, splat<V>(-0.693147181f), x);
    const V one = splat<V>(1);
    const V fraction = horner_step(horner_step(exp_tail(r), r, one), r, one);
    return x < -87 ? V{} : fraction * (V)((BitsOf<V>)anchored << 23);
  } else {
    return exp(x);
  }
}

// Leaves two vectors of weights where their scores were.
struct WeightsInPlace {
  template <class T, class V>
  RABBET_FUNCTION static void write_weights(T* row, Count key, V first, V second) {
    write(row + key, first);
    write(row + key + lanes_of<V>, second);
  }
};

// Passes over NaN. Fills the row up to a whole number of pairs of vectors with -inf.
template <class T>
RABBET_FUNCTION T row_maximum(T* row, Count keys) {
  using V = FullVector<T>;
  constexpr int width = full_width<T>;
  const V nothing = splat<V>(lowest<T>());
  V first = nothing;
  V second = nothing;
  Count key = 0;
  for (; key + 2 * width <= keys; key += 2 * width) {
    first = larger(first, read<V>(row + key));
    second = larger(second, read<V>(row + key + width));
  }
  for (int half = 0; half < 2 && keys % (2 * width) != 0; ++half, key += width) {
    const V scores = lane_numbers<V>() < T(keys - key) ? read<V>(row + key) : nothing;
    write(row + key, scores);
    first = larger(first, scores);
  }
  return combine_lanes<Reduction::max, width / 2>(larger(first, second))[0];
}

// Returns the sum of the weights.
template <class Format, class T>
RABBET_FUNCTION T weigh_row(T* row, Count keys, T centre) {
  using V = FullVector<T>;
  constexpr int width = full_width<T>;
  V sum{};
  for (Count key = 0; key < keys; key += 2 * width) {
    const V first = weight_of(read<V>(row + key) - centre);
    const V second = weight_of(read<V>(row + key + width) - centre);
    Format::write_weights(row, key, first, second);
    sum += first + second;
  }
  return sum_lanes(sum);
}

template <class T>
RABBET_FUNCTION void scale_row(const Accumulators& results, Count row, T factor) {
  for (Count member = 0; member < results.members; ++member) {
    T* first =
        static_cast<T*>(results.data) + member * results.member_stride + row * results.row_stride;
    for (Count column = 0; column < results.columns; column += full_width<T>) {
      write(first + column, read<FullVector<T>>(first + column) * factor);
    }
  }
}

// Carries out a SoftmaxStep. The totals of as many rows as a vector has lanes are updated together.
template <class T, class Format>
void weigh(const SoftmaxStep& given) {
  using V = FullVector<T>;
  constexpr int width = full_width<T>;
  const SoftmaxStep step = given;
  for (Count top = 0; top < step.rows; top += width) {
    const int height = smaller<Count>(width, step.rows - top);
    T* scores = static_cast<T*>(step.scores) + top * step.score_stride;
    T* maxima = static_cast<T*>(step.maxima) + top;
    T* sums = static_cast<T*>(step.sums) + top;

    T of_step[width] = {};
    for (int row = 0; row < height; ++row) {
      of_step[row] = row_maximum(scores + row * step.score_stride, step.keys);
    }
    const V before = read<V>(maxima);
    const V grown = larger(before, read<V>(of_step));
    const V centres = grown == lowest<T>() ? V{} : grown;
    const V factors = weight_of(before - centres);
    for (int row = 0; row < height; ++row) {
      of_step[row] = weigh_row<Format>(scores + row * step.score_stride, step.keys, centres[row]);
      scale_row(step.results, top + row, factors[row]);
    }
    const V total = read<V>(sums) * factors + read<V>(of_step);
    write(sums, total);
    // A score that is NaN shows in the sum. One that is infinite makes the sum NaN as well.
    write(maxima, (total != total) & (grown != highest<T>()) ? total : grown);
  }
}

}  // namespace rabbet::cpu
