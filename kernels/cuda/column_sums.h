// The skeleton of a loop kernel that reduces whole rows and also sums its columns, as a norm's
// backward pass does.
//
// A CTA takes one block of the summed rows, and its *teams* take those rows in turn. A thread has
// the same columns of each row, so its share of the column sums stays in registers until the end.
//
// The generated Config has:
//   threads  of a CTA
//   team     the threads of a team: a power of two below a warp, or else whole warps
//   runs     of a row, that each thread holds
//   ragged   whether the last run of a row may be short
//   ahead    how many turns ahead a team prefetches its row into L2, if any
#pragma once

#include "cuda/fetch_ahead.h"
#include "cuda/instructions.h"

namespace rabbet::column_sums {

inline constexpr int warp = 32;

template <class A, int width>
struct AccessSums {
  op::Lanes<ComputeType<typename A::Type>, width> sums{};
};

// What one run has added up so far. The compiler drops the sums of accesses that have none.
template <class Accesses, int width>
struct RunSums;

template <class... Accesses, int width>
struct RunSums<List<Accesses...>, width> : AccessSums<Accesses, width>... {
  template <class A>
  RABBET_FUNCTION auto& of() {
    return static_cast<AccessSums<A, width>&>(*this).sums;
  }
};

template <class Program, class Arguments, bool ragged>
struct SummingSite : AheadSite<Program, Arguments, ragged> {
  using Direct = DirectSite<Program, Arguments, ragged>;

  RunSums<typename Program::Accesses, Program::width>* run_sums;

  // Lanes past the end of a row are never stored, so only a run that lies outside needs a mask.
  template <class A, class V, class... Indices>
  RABBET_FUNCTION void store(const V& value, const Indices&... indices) const {
    if constexpr (A::use != Use::store_column_sums) {
      Direct::template store<A>(value, indices...);
    } else if (this->inside > 0) {
      run_sums->template of<A>() = op::add(run_sums->template of<A>(), value);
    }
  }
};

template <class Config, class Program, class Arguments>
class BlockThread {
 public:
  RABBET_FUNCTION explicit BlockThread(const Arguments& arguments)
      : arguments_(arguments), first_row_(Index(blockIdx.x) * Program::summed_rows) {
    const Index left = Program::rows(arguments) - first_row_;
    rows_ = left < Program::summed_rows ? left : Program::summed_rows;
  }

  RABBET_FUNCTION void run() {
#pragma unroll 1
    for (int turn = 0; turn * teams < rows_; ++turn) {
      const auto site_of = [&](int i) { return Site{{{direct_site(turn, i)}}, &sums_[i]}; };
      with_sites<Config::runs>(site_of, [&](auto& sites) {
#pragma unroll
        for (int i = 0; i < Config::runs; ++i) {
          sites[i].template fetch_sweep<Program::sweeps - 1>();
          if constexpr (Config::ahead > 0) {
            prefetch(direct_site(turn + Config::ahead, i), Accesses{});
          }
        }
        typename Program::Carry carries[Config::runs];
        typename Program::Shared shared;
        run_sweeps<0>(turn, sites, carries, shared);
      });
    }
    store_all(Accesses{});
  }

 private:
  using Index = typename Program::Index;
  using Accesses = typename Program::Accesses;
  using Site = SummingSite<Program, Arguments, Config::ragged>;
  using Direct = typename Site::Direct;
  static constexpr int width = Program::width;
  static constexpr int teams = Config::threads / Config::team;

  RABBET_FUNCTION static int team() {
    return threadIdx.x / Config::team;
  }
  RABBET_FUNCTION static int in_team() {
    return threadIdx.x % Config::team;
  }

  RABBET_FUNCTION Direct site_at(int row, Index column) const {
    const int inside = lanes_inside<width>(row < rows_, Program::columns(arguments_) - column);
    return {arguments_, 0, first_row_ + row, column, inside, in_team() == 0};
  }

  // This thread's `run`th run of the row that its team takes in a turn.
  RABBET_FUNCTION Direct direct_site(int turn, int run) const {
    return site_at(turn * teams + team(), (in_team() + run * Config::team) * width);
  }

  template <class... A>
  RABBET_FUNCTION static void prefetch(const Direct& site, List<A...>) {
    if (site.inside > 0) {
      (prefetch_one<A>(site), ...);
    }
  }

  template <class A>
  RABBET_FUNCTION static void prefetch_one(const Direct& site) {
    if constexpr (A::use == Use::load && needs_no_index<A, Arguments>) {
      // What every row shares, such as a gain, is in the cache already.
      if (A::offset(site.arguments, 0, 0, 0) != A::offset(site.arguments, 0, 1, 0)) {
        prefetch_line(site.template address<A>(0));
      }
    }
  }

  template <int sweep, class Sites, class Carries, class Shared>
  RABBET_FUNCTION void run_sweeps(int turn, Sites& sites, Carries& carries, Shared& shared) const {
    TotalsOf<Program, sweep> totals;
#pragma unroll
    for (int i = 0; i < Config::runs; ++i) {
      Program::run(Sweep<sweep>{}, sites[i], carries[i], carries[i], shared, totals);
    }
    if constexpr (decltype(totals)::count > 0) {
      merge_team(turn, totals);
    }
    Direct first = site_at(turn * teams + team(), 0);
    Program::finish(Sweep<sweep>{}, first, totals, shared);
    if constexpr (sweep + 1 < Program::sweeps) {
      run_sweeps<sweep + 1>(turn, sites, carries, shared);
    }
  }

  // Turns use the two halves of the memory alternately. A thread that comes back to a half has been
  // through the barrier of the turn between, which every other reached after it had read that half.
  template <class Totals>
  RABBET_FUNCTION static void merge_team(int turn, Totals& totals) {
    constexpr int warps = Config::team / warp;
    merge_across_lanes<(warps > 0 ? warp : Config::team)>(totals);
    if constexpr (warps > 1) {
      __shared__ alignas(16) char memory[2][Config::threads / warp * sizeof(Totals)];
      Totals* of_warp = reinterpret_cast<Totals*>(memory[turn % 2]);
      if (threadIdx.x % warp == 0) {
        of_warp[threadIdx.x / warp] = totals;
      }
      __syncthreads();
      totals = of_warp[team() * warps];
#pragma unroll
      for (int i = 1; i < warps; ++i) {
        merge(totals, of_warp[team() * warps + i]);
      }
    }
  }

  template <class... A>
  RABBET_FUNCTION void store_all(List<A...>) {
    (store_sums<A>(), ...);
  }

  // The first team adds the other teams' sums to its own, in their order.
  template <class A>
  RABBET_FUNCTION void store_sums() {
    if constexpr (A::use == Use::store_column_sums) {
#pragma unroll
      for (int i = 0; i < Config::runs; ++i) {
        auto total = sums_[i].template of<A>();
        if constexpr (teams > 1) {
          auto* slots = static_cast<decltype(total)*>(slots_for<sizeof(total)>());
          __syncthreads();
          slots[threadIdx.x] = total;
          __syncthreads();
          for (int other = 1; other < teams && team() == 0; ++other) {
            total = op::add(total, slots[other * Config::team + threadIdx.x]);
          }
        }
        if (team() == 0) {
          direct_site(0, i).template store<A>(total);
        }
      }
    }
  }

  template <int bytes>
  RABBET_FUNCTION static void* slots_for() {
    __shared__ alignas(16) char memory[Config::threads * bytes];
    return memory;
  }

  const Arguments& arguments_;
  Index first_row_;
  int rows_;  // of the block, within the space
  RunSums<Accesses, width> sums_[Config::runs];
};

template <class Config, class Program, class Arguments>
RABBET_FUNCTION void run(List<Program>, const Arguments& arguments) {
  BlockThread<Config, Program, Arguments> thread(arguments);
  wait_for_previous_kernel();
  let_next_kernel_start();
  thread.run();
}

}  // namespace rabbet::column_sums
