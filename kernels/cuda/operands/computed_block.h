// Evaluates operand programs in registers, and writes one K block of their results to shared
// memory, where a main loop finds it as it would a stored operand's.
//
// The host turns each program so that its rows are the *lines* of the block, and describes it so:
//
//   struct Operand0 {
//     using Program = Program2;
//     using Streamed = Program::Access0;          // the access that reads the most, or void
//     static constexpr bool ragged_runs = false;  // whether a line may end within a run
//     static Footprint<...> footprint(Program::Access0);  // only declared, for each access
//   };
//
// The block's `Layout` has `lines`, their `length`, `bytes`, and the `offset(line, vector)` of each
// 16 bytes.
#pragma once

#include "cuda/fetch_ahead.h"
#include "cuda/instructions.h"
#include "cuda/operands/footprint.h"
#include "cuda/operands/pairs.h"
#include "cuda/tile.h"

namespace rabbet::operands {

inline constexpr int vector_length = 8;  // elements in 16 bytes

template <class Operand, class A>
using FootprintOf = decltype(Operand::footprint(A{}));

template <class Operand, class A>
struct FetchedPieces {
  typename FootprintOf<Operand, A>::template Pieces<typename A::Type> pieces;
};

template <class Operand, class Accesses = typename Operand::Program::Accesses>
struct FetchedRun;

template <class Operand, class... Accesses>
struct FetchedRun<Operand, List<Accesses...>> : FetchedPieces<Operand, Accesses>... {};

// A ragged site has fetched nothing, and loads each lane that is inside.
template <class Operand, class Arguments, bool ragged, Stop stop>
struct Site : DirectSite<typename Operand::Program, Arguments, ragged, stop> {
  using Program = typename Operand::Program;
  using Direct = DirectSite<Program, Arguments, ragged, stop>;

  const FetchedRun<Operand>* fetched;
  Packed<typename Program::Yielded, Program::width> result;

  template <class A, class... Indices>
  RABBET_FUNCTION auto load(const Indices&... indices) const {
    if constexpr (ragged || is_same<FootprintOf<Operand, A>, NoFootprint>) {
      return Direct::template load<A>(indices...);
    } else {
      const FetchedPieces<Operand, A>& own = *fetched;
      const auto lanes = FootprintOf<Operand, A>::lanes(own.pieces);
      if constexpr (A::run == Run::uniform) {
        return lanes.lane[0];
      } else {
        return lanes;
      }
    }
  }

  template <class A, class Mask, class... Indices>
  RABBET_FUNCTION auto masked_load(const Mask& mask, const Indices&... indices) const {
    using T = typename A::Type;
    op::Lanes<ComputeType<T>, Program::width> lanes = {};
#pragma unroll
    for (int i = 0; i < Program::width; ++i) {
      if (Direct::is_inside(i) && op::lane(mask, i)) {
        lanes.lane[i] =
            unpack(read_packed<T, 1>(Direct::template address<A>(i, indices...))).lane[0];
      }
    }
    if constexpr (A::run == Run::uniform && op::Describe<Mask>::width == 0) {
      return lanes.lane[0];
    } else {
      return lanes;
    }
  }

  template <class V>
  RABBET_FUNCTION void yield(const V& value) {
    result = pack<typename Program::Yielded, Program::width>(value);
  }

  RABBET_FUNCTION void yield(const op::Pairs<typename Program::Yielded, Program::width>& pairs) {
    result = pairs;
  }
};

// The first element of a block, in the space of a turned program. It starts a run.
struct Corner {
  int batch, line, element;
};

// The corner of the block that has the rows (or columns) from `first` on, and K from `k` on.
template <bool k_major>
RABBET_FUNCTION Corner corner_of(int batch, int first, int k) {
  return k_major ? Corner{batch, first, k} : Corner{batch, k, first};
}

// One thread's share of one operand's block. It holds the loads from `fetch` until `compute`.
template <class Operand, class Layout, int threads, Stop stop>
class Share {
 public:
  template <class Arguments>
  RABBET_FUNCTION void fetch(const Arguments& arguments, Corner corner) {
    for_each_run(arguments, corner, [&](int run, const auto& site) {
      for_each(typename Program::Accesses{}, [&]<class A>(A) {
        if constexpr (!is_same<FootprintOf<Operand, A>, NoFootprint>) {
          FetchedPieces<Operand, A>& own = fetched_[run];
          if (site.inside == width) {
            own.pieces = FootprintOf<Operand, A>::read(site.template address<A>(0));
          }
        }
      });
    });
  }

  // Asks L2 for most of what `fetch` will read.
  template <class Arguments>
  RABBET_FUNCTION static void prefetch(const Arguments& arguments, Corner corner) {
    if constexpr (!is_same<typename Operand::Streamed, void>) {
      for_each_run(arguments, corner, [](int /*run*/, const auto& site) {
        if (site.inside == width) {
          prefetch_line(site.template address<typename Operand::Streamed>(0));
        }
      });
    }
  }

  // What lies outside the operand becomes zero.
  template <class Arguments>
  RABBET_FUNCTION void compute(const Arguments& arguments, Corner corner, u32 block) const {
    for_each_run(arguments, corner, [&](int run, auto site) {
      if (site.inside == width) {
        site.fetched = fetched_ + run;
        run_only_sweep<Program>(site);
        write(block, run, site.result);
      } else {
        write(block, run, {});
      }
    });
    if (Operand::ragged_runs && corner.element + Layout::length > Program::columns(arguments)) {
      compute_ragged_runs(arguments, corner, block);
    }
  }

 private:
  using Program = typename Operand::Program;
  using Result = Packed<typename Program::Yielded, Program::width>;
  static constexpr int width = Program::width;
  static constexpr int all_runs = Layout::lines * Layout::length / width;
  static constexpr int runs = (all_runs + threads - 1) / threads;

  struct Place {
    int line, element;
    bool exists;
  };

  // Each eight threads take the same 64 elements of neighbouring lines, which the swizzle puts in
  // different banks.
  RABBET_FUNCTION static Place place_of(int run) {
    constexpr u32 chunk = Layout::length < 64 ? Layout::length : 64;
    constexpr u32 chunks = Layout::length / chunk;
    constexpr u32 across = chunk / width;
    constexpr u32 down = 8 / across;
    static_assert(Layout::length % chunk == 0 && Layout::lines % down == 0);
    // Where the threads fill whole lines, the compiler should see that runs differ by a constant.
    constexpr bool fills_lines = threads % (8 * chunks) == 0;
    const u32 thread = threadIdx.x % threads;
    const u32 number = fills_lines ? thread : thread + run * threads;
    const u32 skipped = fills_lines ? run * (threads / 8 / chunks * down) : 0;
    return {static_cast<int>(number / 8 / chunks * down + number % 8 / across + skipped),
            static_cast<int>(number / 8 % chunks * chunk + number % across * width),
            all_runs % threads == 0 || thread + run * threads < all_runs};
  }

  // The site is wholly inside, until the caller says otherwise.
  template <bool ragged, class Arguments>
  RABBET_FUNCTION static Site<Operand, Arguments, ragged, stop> site_of(const Arguments& arguments,
                                                                        Corner corner, int run) {
    __builtin_assume(corner.line >= 0 && corner.line < 1 << 30);
    __builtin_assume(corner.element >= 0 && corner.element < 1 << 30);
    const Place place = place_of(run);
    // The mask changes nothing, but lets the compiler work out each lane's low bits.
    const int element = (corner.element & -width) + place.element;
    return {{arguments, corner.batch, corner.line + place.line, element, place.exists ? width : 0}};
  }

  template <class AnySite>
  RABBET_FUNCTION static int count_inside(const AnySite& site) {
    return lanes_inside<width>(site.inside > 0 && site.row < Program::rows(site.arguments),
                               Program::columns(site.arguments) - site.column);
  }

  // Calls f(run, site). Blocks away from the operand's edges get a copy of f with no checks.
  template <class Arguments, class F>
  RABBET_FUNCTION static void for_each_run(const Arguments& arguments, Corner corner, F f) {
    if (corner.line + Layout::lines <= Program::rows(arguments) &&
        corner.element + Layout::length <= Program::columns(arguments)) {
#pragma unroll
      for (int run = 0; run < runs; ++run) {
        f(run, site_of<false>(arguments, corner, run));
      }
    } else {
#pragma unroll
      for (int run = 0; run < runs; ++run) {
        auto site = site_of<false>(arguments, corner, run);
        site.inside = count_inside(site) == width ? width : 0;
        f(run, site);
      }
    }
  }

  RABBET_FUNCTION static void write(u32 block, int run, const Result& result) {
    const Place place = place_of(run);
#pragma unroll
    for (int i = 0; i < width / vector_length && place.exists; ++i) {
      const u32* word = result.word + 4 * i;
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(
                       block + Layout::offset(place.line, place.element / vector_length + i)),
                   "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]));
    }
  }

  template <class Arguments>
  RABBET_FUNCTION static void compute_ragged_runs(const Arguments& arguments, Corner corner,
                                                  u32 block) {
#pragma unroll 1
    for (int i = 0; i < runs; ++i) {
      auto site = site_of<true>(arguments, corner, i);
      site.inside = count_inside(site);
      if (site.inside > 0 && site.inside < width) {
        run_only_sweep<Program>(site);
#pragma unroll
        for (int pair = 0; pair < width / 2; ++pair) {
          const int kept = site.inside - 2 * pair;
          site.result.word[pair] &= kept > 1 ? ~0U : kept == 1 ? 0xffffU : 0U;
        }
        write(block, i, site.result);
      }
    }
  }

  FetchedRun<Operand> fetched_[runs];
};

// One thread's share of the blocks of joined operands, which follow one another in shared memory.
template <class Operands, class Layout, int threads, Stop stop>
struct ComputedBlock;

template <class... Operands, class Layout, int threads, Stop stop>
struct ComputedBlock<List<Operands...>, Layout, threads, stop>
    : private Share<Operands, Layout, threads, stop>... {
  template <class Arguments>
  RABBET_FUNCTION void fetch(const Arguments& arguments, Corner corner) {
    (Share<Operands, Layout, threads, stop>::fetch(arguments, corner), ...);
  }

  template <class Arguments>
  RABBET_FUNCTION static void prefetch(const Arguments& arguments, Corner corner) {
    (Share<Operands, Layout, threads, stop>::prefetch(arguments, corner), ...);
  }

  template <class Arguments>
  RABBET_FUNCTION void compute(const Arguments& arguments, Corner corner, u32 block) const {
    ((Share<Operands, Layout, threads, stop>::compute(arguments, corner, block),
      block += Layout::bytes),
     ...);
  }
};

// Computes the block that `held` has loaded, and leaves the next one's loads in flight there. With
// registers for two blocks those start first. More would not help, since the assembler makes a wait
// for any of these loads a wait for all; a prefetch into L2 goes further ahead.
template <int blocks, class Block, class Compute, class Fetch>
RABBET_FUNCTION void compute_and_fetch(Block& held, Compute compute, Fetch fetch) {
  if constexpr (blocks > 1) {
    const Block current = held;
    fetch(held);
    compute(current);
  } else {
    compute(held);
    fetch(held);
  }
}

}  // namespace rabbet::operands
