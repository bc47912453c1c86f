// A site whose loads and stores go straight to global memory.
//
// The target first defines buffer_at, accumulate_atomically, raise with its Stop, and for Packed
// the functions read_packed, write_packed, element_of and set_element.
#pragma once

#include "common/gpu/ops.h"

namespace rabbet {

template <class Index>
RABBET_FUNCTION Index divide_up(Index a, Index b) {
  return (a + b - 1) / b;
}

// A load as it comes from memory.
template <class A, int width>
using Fetched = Packed<typename A::Type, A::run == Run::uniform ? 1 : width>;

// Unless `ragged`, a run lies wholly inside the space or wholly outside it.
template <class Program, class Arguments, bool ragged, Stop stop = Stop::assertion>
struct DirectSite {
  using Index = typename Program::Index;
  static constexpr int width = Program::width;

  const Arguments& arguments;
  Index batch, row, column;  // of the run's first lane
  int inside;                // how many of the run's lanes lie in the space, from 0 to `width`
  bool stores_for_group;     // whether this site carries out the per-group stores of `finish`

  RABBET_FUNCTION bool is_inside(int lane) const { return inside > (ragged ? lane : 0); }
  RABBET_FUNCTION bool is_whole() const { return is_inside(width - 1); }

  template <class A, class... Indices>
  RABBET_FUNCTION Index offset(int lane, const Indices&... indices) const {
    if constexpr (A::run == Run::scattered || (op::Describe<Indices>::width | ... | 0) != 0) {
      return A::offset(arguments, batch, row, column + lane, op::lane(indices, lane)...);
    } else {
      return A::offset(arguments, batch, row, column, indices...) +
             (A::run == Run::uniform ? 0 : lane);
    }
  }

  template <class A, class... Indices>
  RABBET_FUNCTION typename A::Type* address(int lane, const Indices&... indices) const {
    return buffer_at<typename A::Type>(arguments, A::word) + offset<A>(lane, indices...);
  }

  // Lanes outside the space read as zero.
  template <class A, class... Indices>
  RABBET_FUNCTION Fetched<A, width> fetch(const Indices&... indices) const {
    using T = typename A::Type;
    Fetched<A, width> fetched = {};
    if (A::run == Run::aligned && is_whole()) {
      fetched = read_packed < T, A::run == Run::uniform ? 1 : width > (address<A>(0, indices...));
    } else if constexpr (A::run != Run::aligned || ragged) {
#pragma unroll
      for (int i = 0; i < (A::run == Run::uniform ? 1 : width); ++i) {
        if (is_inside(i)) {
          set_element(fetched, i, read_packed<T, 1>(address<A>(i, indices...)));
        }
      }
    }
    return fetched;
  }

  // What `load` gives for something fetched.
  template <class A>
  RABBET_FUNCTION static auto value_of(const Fetched<A, width>& fetched) {
    if constexpr (A::run == Run::uniform) {
      return unpack(fetched).lane[0];
    } else {
      return unpack(fetched);
    }
  }

  template <class A, class... Indices>
  RABBET_FUNCTION auto load(const Indices&... indices) const {
    return value_of<A>(fetch<A>(indices...));
  }

  template <class A, class V, class... Indices>
  RABBET_FUNCTION void store(const V& value, const Indices&... indices) const {
    using T = typename A::Type;
    if constexpr (A::use == Use::accumulate) {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (is_inside(i)) {
          accumulate_atomically<A::accumulation>(address<A>(i, indices...), op::lane(value, i));
        }
      }
    } else if (A::use != Use::store_per_group || stores_for_group) {
      constexpr int count = A::run == Run::uniform ? 1 : width;
      const Packed<T, count> packed = pack<T, count>(value);
      if (A::run == Run::aligned && is_whole()) {
        write_packed(address<A>(0, indices...), packed);
      } else if constexpr (A::run != Run::aligned || ragged) {
#pragma unroll
        for (int i = 0; i < count; ++i) {
          if (is_inside(i)) {
            write_packed(address<A>(i, indices...), element_of(packed, i));
          }
        }
      }
    }
  }

  template <class P>
  RABBET_FUNCTION auto position() const {
    if constexpr (P::run == Run::uniform) {
      return static_cast<i64>(offset<P>(0));
    } else {
      op::Lanes<i64, width> positions;
#pragma unroll
      for (int i = 0; i < width; ++i) {
        positions.lane[i] = offset<P>(i);
      }
      return positions;
    }
  }

  template <Fault fault, class V>
  RABBET_FUNCTION void require(const V& condition) const {
    bool fails = false;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      fails |= is_inside(i) && !op::lane(condition, i);
    }
    if (fails) {
      raise<fault, stop>(arguments);
    }
  }

  template <class Total, class V, class... Positions>
  RABBET_FUNCTION void accumulate(Total& total, const V& values,
                                  const Positions&... positions) const {
    if constexpr (ragged) {
      total.add(inside, values, positions...);
    } else {
      Total grown = total;
      grown.add(width, values, positions...);
      total = inside > 0 ? grown : total;
    }
  }
};

}  // namespace rabbet
