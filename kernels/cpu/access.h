// Loads, stores and all else that depends on where a program is being run.
//
// A site has `width`, the coordinates `batch`, `row` and `column`, and `count()`: how many lanes
// lie inside the space, which is all if it `is_whole`. If `holds_in_square<A>`, the skeleton moves
// the memory of access A through a transposed square, and `square_row<A>()` is this run of it. If
// `holds_for_row<A>`, the skeleton has loaded `row_value<A>()`.
#pragma once

#include "cpu/lanes.h"
#include "cpu/totals.h"

namespace rabbet::cpu {

template <class T>
RABBET_FUNCTION ComputeType<T> load_scalar(const void* memory) {
  return from_vector<ComputeType<T>, 0>(from_storage<T>(read<Stored<T, 1>>(memory)));
}

template <class Value>
RABBET_FUNCTION TypeOf<Value> lane_of(const Value& value, int lane) {
  if constexpr (width_of<Value> != 0) {
    return value.vector[lane];
  } else {
    return value;
  }
}

template <class A, class Site, class... Indices>
RABBET_FUNCTION Unsigned<sizeof(typename A::Type)>* address(const Site& site, int lane,
                                                            const Indices&... indices) {
  return reinterpret_cast<Unsigned<sizeof(typename A::Type)>*>(site.arguments.word[A::word]) +
         A::offset(site.arguments, site.batch, site.row, site.column + lane,
                   lane_of(indices, lane)...);
}

// Calls `work` for each lane inside the space. A whole run is unrolled: a vector whose lanes
// a variable picks is built on the stack, and reading it back stalls until every lane is written.
template <class Site, class Work>
RABBET_FUNCTION void for_each_lane(const Site& site, const Work& work) {
  if constexpr (Site::is_whole) {
#pragma GCC unroll 16
    for (int lane = 0; lane < Site::width; ++lane) {
      work(lane);
    }
  } else {
    for (int lane = 0; lane < site.count(); ++lane) {
      work(lane);
    }
  }
}

// Whether an access or a position that has a `step` takes it at every lane of this whole run.
template <class A, class Site>
RABBET_FUNCTION bool keeps_step(const Site& site) {
  constexpr int last = Site::width - 1;
  const auto at = [&](int lane) RABBET_INLINE_LAMBDA {
    return A::offset(site.arguments, site.batch, site.row, site.column + lane);
  };
  return __builtin_expect(at(last) == at(0) + last * A::step, 1);
}

// Reads elements that lie `step` apart, and no memory past the last.
template <class Bits, int step, int... lane>
RABBET_FUNCTION Bits read_in_steps(const ElementOf<Bits>* first, LaneList<lane...>) {
  constexpr int width = sizeof...(lane);
  if constexpr (step == 1) {
    return read<Bits>(first);
  } else if constexpr (step == 2) {
    return shuffle<(2 * lane + (2 * lane >= width ? 1 : 0))...>(read<Bits>(first),
                                                                read<Bits>(first + width - 1));
  } else {
    return Bits{first[lane * step]...};
  }
}

template <class A, class Site, class... Indices>
RABBET_FUNCTION auto load_bits(const Site& site, const Indices&... indices) {
  using Bits = Stored<typename A::Type, Site::width>;
  if constexpr (Site::template holds_in_square<A>) {
    return site.template square_row<A>();
  } else if constexpr (A::run != Run::scattered) {
    return read_first<Bits>(address<A>(site, 0, indices...), site.count());
  } else {
    if constexpr (Site::is_whole && requires { A::step; }) {
      if (keeps_step<A>(site)) {
        return read_in_steps<Bits, A::step>(address<A>(site, 0), AllLanes<Site::width>{});
      }
    }
    Bits bits{};
    for_each_lane(site, [&](int lane) RABBET_INLINE_LAMBDA {
      bits[lane] = *address<A>(site, lane, indices...);
    });
    return bits;
  }
}

template <class A, class Site, class Bits, class... Indices>
RABBET_FUNCTION void store_bits(const Site& site, Bits bits, const Indices&... indices) {
  if constexpr (Site::template holds_in_square<A>) {
    site.template square_row<A>() = bits;
  } else if constexpr (A::run != Run::scattered) {
    write_first(address<A>(site, 0, indices...), bits, site.count());
  } else {
    for_each_lane(site, [&](int lane) RABBET_INLINE_LAMBDA {
      *address<A>(site, lane, indices...) = bits[lane];
    });
  }
}

// What an accumulating store leaves in memory.
template <class A, class Bits, class V>
RABBET_FUNCTION Bits accumulated(Bits bits, V value) {
  using T = typename A::Type;
  if constexpr (is_same<T, boolean> && A::accumulation == Reduction::sum) {
    return to_storage<T>(from_storage<T>(bits) | value);
  } else {
    return to_storage<T>(combine<A::accumulation, V>(from_storage<T>(bits), value));
  }
}

// The first fault stays, since it may be the cause of later ones.
template <class Arguments>
RABBET_FUNCTION void raise(const Arguments& arguments, Fault fault) {
  __sync_val_compare_and_swap(reinterpret_cast<int*>(arguments.word[0]), 0,
                              static_cast<int>(fault));
}

}  // namespace rabbet::cpu

namespace rabbet::op {

template <class A, class Site, class... Indices>
RABBET_FUNCTION auto load(const Site& site, Indices... indices) {
  using T = typename A::Type;
  if constexpr (Site::template holds_for_row<A>) {
    return site.template row_value<A>();
  } else if constexpr (A::run == Run::uniform) {
    return cpu::load_scalar<T>(cpu::address<A>(site, 0, indices...));
  } else {
    return Lanes<ComputeType<T>, Site::width>{
        cpu::from_storage<T>(cpu::load_bits<A>(site, indices...))};
  }
}

template <class A, class Site, class Mask, class... Indices>
RABBET_FUNCTION auto masked_load(const Site& site, Mask mask, Indices... indices) {
  using T = typename A::Type;
  using Result = Lanes<ComputeType<T>, Site::width>;
  if constexpr (cpu::width_of<Mask> == 0) {
    using Loaded = decltype(load<A>(site, indices...));
    return mask ? load<A>(site, indices...) : Loaded{};
  } else {
    if (A::run != Run::scattered && cpu::all_lanes(mask.vector)) {
      return Result{cpu::to_vector<Site::width>(load<A>(site, indices...))};
    }
    cpu::Stored<T, Site::width> bits{};
    for (int lane = 0; lane < site.count(); ++lane) {
      if (mask.vector[lane] != 0) {
        bits[lane] = *cpu::address<A>(site, lane, indices...);
      }
    }
    return Result{cpu::from_storage<T>(bits)};
  }
}

template <class A, class Site, class Value, class... Indices>
RABBET_FUNCTION void store(const Site& site, Value value, Indices... indices) {
  using T = typename A::Type;
  constexpr bool is_dense = A::run == Run::contiguous || A::run == Run::aligned;
  if constexpr (A::use == Use::store_column_sums) {
    // One thread takes a block's rows in order, so the sums so far can wait in their place.
    const auto term = cpu::to_vector<Site::width>(value);
    cpu::store_bits<A>(site, site.row % Site::Program::summed_rows == 0
                                 ? cpu::to_storage<T>(term)
                                 : cpu::accumulated<A>(cpu::load_bits<A>(site), term));
  } else if constexpr (A::use == Use::accumulate && is_dense) {
    const auto before = cpu::load_bits<A>(site, indices...);
    cpu::store_bits<A>(site, cpu::accumulated<A>(before, cpu::to_vector<Site::width>(value)),
                       indices...);
  } else if constexpr (A::use == Use::accumulate) {
    // Lanes may share an offset, so each must see the total that the one before has left.
    cpu::for_each_lane(site, [&](int lane) RABBET_INLINE_LAMBDA {
      void* memory = cpu::address<A>(site, lane, indices...);
      cpu::write(memory, cpu::accumulated<A>(cpu::read<cpu::Stored<T, 1>>(memory),
                                             cpu::to_vector<0>(cpu::lane_of(value, lane))));
    });
  } else if constexpr (A::run == Run::uniform) {
    const auto last = cpu::to_vector<0>(cpu::lane_of(value, site.count() - 1));
    cpu::write(cpu::address<A>(site, 0, indices...), cpu::to_storage<T>(last));
  } else {
    cpu::store_bits<A>(site, cpu::to_storage<T>(cpu::to_vector<Site::width>(value)), indices...);
  }
}

template <class P, class T = i64, class Site>
RABBET_FUNCTION auto position(const Site& site) {
  const T first = P::offset(site.arguments, site.batch, site.row, site.column);
  using V = cpu::Vector<T, Site::width>;
  if constexpr (P::run == Run::uniform) {
    return first;
  } else if constexpr (P::run != Run::scattered) {
    return Lanes<T, Site::width>{first + cpu::lane_numbers<V>()};
  } else {
    if constexpr (Site::is_whole && requires { P::step; }) {
      if (cpu::keeps_step<P>(site)) {
        return Lanes<T, Site::width>{first + cpu::lane_numbers<V>() * P::step};
      }
    }
    V positions{};
    cpu::for_each_lane(site, [&](int lane) RABBET_INLINE_LAMBDA {
      positions[lane] = P::offset(site.arguments, site.batch, site.row, site.column + lane);
    });
    return Lanes<T, Site::width>{positions};
  }
}

template <int member, class Site>
RABBET_FUNCTION auto accumulator(const Site& site) {
  using T = typename Site::Accumulator;
  return Lanes<T, Site::width>{cpu::read<cpu::Vector<T, Site::width>>(site.accumulators(member))};
}

template <int total, class Site>
RABBET_FUNCTION auto carried(const Site& site) {
  using T = typename Site::Accumulator;
  return static_cast<const T*>(site.tile.carried[total])[site.row - site.tile.rows.begin];
}

template <Fault fault, class Site, class Condition>
RABBET_FUNCTION void require(const Site& site, Condition condition) {
  bool holds = true;
  if constexpr (cpu::width_of<Condition> != 0) {
    holds = cpu::all_lanes(cpu::inside(site, condition, cpu::splat<decltype(condition.vector)>(1)));
  } else {
    holds = condition;
  }
  if constexpr (fault == Fault::index_out_of_range) {
    site.has_bad_index |= !holds;
  } else if (__builtin_expect(!holds, 0)) {
    cpu::raise(site.arguments, site.has_bad_index ? Fault::index_out_of_range : fault);
  }
}

}  // namespace rabbet::op
