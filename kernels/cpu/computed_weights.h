// Multiplies a few rows by a right operand that an operand program computes. Its values go from the
// program to the multiply-adds in registers, and never reach memory.
#pragma once

#include "cpu/dot.h"
#include "cpu/site.h"

namespace rabbet::cpu {

template <class Program>
using YieldedRun = Vector<ComputeType<typename Program::Yielded>, Program::width>;

// A site that keeps what the program yields.
template <class AnyFrame, bool whole>
struct RegisterSite : Site<AnyFrame, whole> {
  using Values = YieldedRun<typename AnyFrame::Program>;

  RABBET_FUNCTION void yield(Values values) { yielded = values; }

  Values yielded;
};

template <class AnyFrame, class Index>
RABBET_FUNCTION auto compute_run(const AnyFrame& frame, Index row, Index column) {
  RegisterSite<AnyFrame, true> site{{frame, row, column}, {}};
  run_only_sweep(site);
  return site.yielded;
}

// Computes a run that the end of the row may cut short. The lanes past that end are zero.
template <class AnyFrame, class Index>
__attribute__((noinline)) auto compute_last_run(const AnyFrame& frame, Index row, Index column) {
  const int inside = smaller<Count>(frame.tile.columns.end - column, AnyFrame::Program::width);
  RegisterSite<AnyFrame, false> site{{frame, row, column, inside}, {}};
  run_only_sweep(site);
  return read_first<decltype(site.yielded)>(&site.yielded, inside);
}

// A tile of an operand program whose columns are K, as cpu/dot.h reads it.
template <class AnyFrame>
struct ComputedWeights {
  using Program = typename AnyFrame::Program;
  using Values = YieldedRun<Program>;
  using Row = typename Program::Index;

  const AnyFrame& frame;

  RABBET_FUNCTION Count rows() const { return frame.tile.rows.size(); }
  RABBET_FUNCTION Count k() const { return Program::columns(frame.arguments); }
  RABBET_FUNCTION Row row(Count number) const { return frame.tile.rows.begin + number; }

  RABBET_FUNCTION Values read(Row row, Row k) const { return compute_run(frame, row, k); }
  RABBET_FUNCTION Values read_rest(Row row, Row k) const { return compute_last_run(frame, row, k); }

  RABBET_FUNCTION static Values add_to(Values sums, Values left, Values weights) {
    return multiply_add(left, weights, sums);
  }

  RABBET_FUNCTION void prefetch(Row row, Row k) const {
    prefetch_below(Site<AnyFrame, true>(frame, row, k), converting_tiles.widest,
                   typename Program::Accesses{});
  }
};

// Carries out Destination::dot.
template <class AnyFrame>
RABBET_FUNCTION void dot_with_program(const AnyFrame& frame) {
  using T = ElementOf<YieldedRun<typename AnyFrame::Program>>;
  dot<converting_tiles>(*frame.tile.left, ComputedWeights<AnyFrame>{frame},
                        static_cast<T*>(frame.tile.results), frame.tile.result_stride);
}

// Adds the terms of `count` consecutive values of K, from the multiple `k` on, to all the results
// of a tile.
template <int count, bool ragged, class AnyFrame, class Index>
RABBET_FUNCTION void stream_rows(const AnyFrame& frame, Index k) {
  using Program = typename AnyFrame::Program;
  using V = YieldedRun<Program>;
  using T = ElementOf<V>;
  const Tile& tile = frame.tile;
  const Block left = *tile.left;

  const auto add_terms = [&](Index column, auto compute) RABBET_INLINE_LAMBDA {
    V weights[count];
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      weights[i] = compute(k | i);  // as in dot_tile
    }
    T* out = static_cast<T*>(tile.results) + (column - tile.columns.begin);
    const T* scalars = static_cast<const T*>(left.data) + k;
    for (Count row = 0; row < left.rows; ++row) {
      V sum = k == 0 ? V{} : read<V>(out);
#pragma GCC unroll 8
      for (int i = 0; i < count; ++i) {
        sum = multiply_add(splat<V>(scalars[i]), weights[i], sum);
      }
      write(out, sum);
      out += tile.result_stride;
      scalars += left.row_stride;
    }
  };
  const Index whole_end = tile.columns.end & -Program::width;
  for (Index column = tile.columns.begin; column < whole_end; column += Program::width) {
    add_terms(column, [&](Index row) RABBET_INLINE_LAMBDA {
      prefetch_below(Site<AnyFrame, true>(frame, row, column), count, typename Program::Accesses{});
      return compute_run(frame, row, column);
    });
  }
  if constexpr (ragged) {
    if (whole_end < tile.columns.end) {
      add_terms(whole_end, [&](Index row) { return compute_last_run(frame, row, whole_end); });
    }
  }
}

// Carries out Destination::stream.
template <bool ragged, class AnyFrame>
RABBET_FUNCTION void stream_program(const AnyFrame& frame) {
  typename AnyFrame::Program::Index k = 0;
  for (; k + weight_streams <= frame.tile.rows.end; k += weight_streams) {
    stream_rows<weight_streams, ragged>(frame, k);
  }
  for (; k < frame.tile.rows.end; ++k) {
    stream_rows<1, ragged>(frame, k);
  }
}

}  // namespace rabbet::cpu
