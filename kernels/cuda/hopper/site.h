// A program's view of one run of a tile: each access goes the way that its route says.
#pragma once

#include "cuda/hopper/chunks.h"
#include "cuda/hopper/vectors.h"

namespace rabbet::hopper {

// `stage` is -1 in `finish`, which has no chunk at hand.
template <class Config, class Part, class Arguments, int stage>
struct Site : DirectSite<typename Part::Program, Arguments, Part::plan.odd_columns, Stop::trap> {
  using Program = typename Part::Program;
  using Direct = DirectSite<Program, Arguments, Part::plan.odd_columns, Stop::trap>;
  using Held = ChunkRuns<typename Program::Accesses, Config::memory.chunk>;

  int consumer;
  int local_row, local_column;  // within the consumer's part of the tile
  Held* held;
  int held_run;
  op::Lanes<f32, 2> products[Part::plan.members];

  template <class A, class... Indices>
  RABBET_FUNCTION auto load(const Indices&... indices) const {
    if constexpr (is_vector<Part, A>) {
      return Vectors<Config, Part>::template read<A>(consumer, local_row, local_column);
    } else if constexpr (is_chunked<Part, A> && A::stage == stage) {
      return unpack(held->template of<A>()[held_run]);
    } else {
      return Direct::template load<A>(indices...);
    }
  }

  template <class A, class V, class... Indices>
  RABBET_FUNCTION void store(const V& value, const Indices&... indices) const {
    if constexpr (is_chunked<Part, A>) {
      held->template of<A>()[held_run] = pack<typename A::Type, 2>(value);
    } else {
      Direct::template store<A>(value, indices...);
    }
  }

  template <int member>
  RABBET_FUNCTION op::Lanes<f32, 2> accumulator() const {
    return products[member];
  }

  // Only a short group needs a mask: any other lies wholly inside the space or is never stored.
  template <class Total, class V, class... Positions>
  RABBET_FUNCTION void accumulate(Total& total, const V& values,
                                  const Positions&... positions) const {
    if constexpr (Part::plan.has_short_group) {
      Direct::accumulate(total, values, positions...);
    } else {
      total.add(2, values, positions...);
    }
  }
};

}  // namespace rabbet::hopper
