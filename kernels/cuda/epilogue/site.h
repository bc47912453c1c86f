// The site that a program sees for one run of a tile: each access takes the path of its route.
#pragma once

#include "cuda/epilogue/chunks.h"
#include "cuda/epilogue/vectors.h"

namespace rabbet::epilogue {

// A thread raises its faults at the end of the kernel, since a branch in each run would keep the
// compiler from interleaving runs.
struct Faults {
  int last = static_cast<int>(Fault::none);

  // In assembly, since NVRTC's optimiser takes far too long over a chain of so many conditions.
  template <Fault fault>
  RABBET_FUNCTION void note(bool fails) {
    asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; selp.s32 %0, %2, %0, p; }"
        : "+r"(last)
        : "r"(static_cast<u32>(fails)), "n"(static_cast<int>(fault)));
  }

  template <Stop stop, class Arguments>
  RABBET_FUNCTION void raise_any(const Arguments& arguments) const {
    if (last == static_cast<int>(Fault::index_out_of_range)) {
      raise<Fault::index_out_of_range, stop>(arguments);
    }
  }
};

// The type of a part's accumulators.
template <class Part>
using SumOf = typename Choose<Part::plan.integer_sums, i32, f32>::Type;

// `sweep` is -1 in a program's `finish`, which has no chunk at hand.
template <class Config, class Part, class Arguments, int sweep>
struct Site : DirectSite<typename Part::Program, Arguments, Part::plan.ragged_runs> {
  using Program = typename Part::Program;
  using Direct = DirectSite<Program, Arguments, Part::plan.ragged_runs>;
  using Held = ChunkRuns<typename Program::Accesses, Fragments<Config>::chunk>;
  static constexpr int width = Program::width;

  int warpgroup;
  int local_row, local_column;  // within the warpgroup's share of the tile
  Faults* faults;
  Held* held;    // this thread's share of the current chunk
  int held_run;  // which of its runs this is
  op::Lanes<SumOf<Part>, width> accumulators[Part::plan.members];

  template <class A, class... Indices>
  RABBET_FUNCTION auto load(const Indices&... indices) const {
    if constexpr (is_vector<Part, A>) {
      return Vectors<Config, Part>::template read<A>(warpgroup, local_row, local_column);
    } else if constexpr (is_chunked<Part, A> && A::sweep == sweep) {
      return unpack(held->template of<A>()[held_run]);
    } else {
      return Direct::template value_of<A>(fetch_without_branch<A>(indices...));
    }
  }

  // A direct load. An element outside the space reads the start of the buffer instead.
  template <class A, class... Indices>
  RABBET_FUNCTION Fetched<A, width> fetch_without_branch(const Indices&... indices) const {
    using T = typename A::Type;
    const auto address = [&](int lane) {
      const auto offset = this->template offset<A>(lane, indices...);
      return buffer_at<T>(this->arguments, A::word) + (this->is_inside(lane) ? offset : 0);
    };
    if constexpr (A::run == Run::uniform) {
      return read_packed<T, 1>(address(0));
    } else if constexpr (A::run == Run::aligned && !Part::plan.ragged_runs) {
      return read_packed<T, width>(address(0));
    } else {
      Fetched<A, width> fetched = {};
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        set_element(fetched, lane, read_packed<T, 1>(address(lane)));
      }
      return fetched;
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
  RABBET_FUNCTION op::Lanes<SumOf<Part>, width> accumulator() const {
    return accumulators[member];
  }

  template <Fault fault, class V>
  RABBET_FUNCTION void require(const V& condition) const {
    bool fails = false;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      fails |= this->is_inside(lane) & !op::lane(condition, lane);
    }
    faults->template note<fault>(fails);
  }

  // Only a short group needs a mask: any other lies wholly inside the space or is never stored.
  template <class Total, class V, class... Positions>
  RABBET_FUNCTION void accumulate(Total& total, const V& values,
                                  const Positions&... positions) const {
    if constexpr (Part::plan.has_short_group) {
      Direct::accumulate(total, values, positions...);
    } else {
      total.add(width, values, positions...);
    }
  }
};

}  // namespace rabbet::epilogue
