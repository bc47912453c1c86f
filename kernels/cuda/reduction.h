// The skeleton of a loop kernel with reductions, scans or a sort.
//
// A *team* of threads takes each group, and they take the group's runs in turn. Along columns a
// team's threads are neighbours; along rows, neighbours belong to the teams of neighbouring runs.
//
// The generated Config has:
//   threads  of a CTA
//   cluster  the CTAs that one team spans
//   team     the threads of a team
//   runs     how many a thread loads at a time
//   held     whether those are all of its runs, so that it can keep their Carry
//   ragged   whether the last run of a row may be short
//   in_step  whether all threads of a CTA must take equally many runs, as a scan's barriers need
//   keys     how many entries each thread holds in a sort
#pragma once

#include "cuda/cluster.h"
#include "cuda/fetch_ahead.h"
#include "cuda/scan.h"
#include "cuda/sort.h"

namespace rabbet::reduction {

inline constexpr int warp = 32;

// Merges the totals of a team whose threads are neighbours.
template <class Config, class Ctas, class Totals>
RABBET_FUNCTION void merge_neighbours(int sweep, Totals& totals) {
  constexpr int warps = Config::team / warp;
  merge_across_lanes<(warps > 0 ? warp : Config::team)>(totals);
  if constexpr (warps > 1) {
    // Each sweep has shared memory of its own, so no barrier is needed before it is written.
    constexpr int cta_warps = Config::threads / warp;
    constexpr int words = (sizeof(Totals) + 3) / 4;
    __shared__ u32 of_warp[Config::cluster * cta_warps][words];
    const int own = Ctas::rank() * cta_warps + threadIdx.x / warp;
    const int lane = threadIdx.x % warp;
    u32 message[words] = {};
    memcpy(message, &totals, sizeof(Totals));
    if (lane < Config::cluster) {
#pragma unroll
      for (int i = 0; i < words; ++i) {
        Ctas::send(sweep, lane, &of_warp[own][i], message[i]);
      }
    }
    Ctas::receive(sweep, sizeof(of_warp));
    const auto read = [&](int sender) {
#pragma unroll
      for (int i = 0; i < words; ++i) {
        message[i] = of_warp[sender][i];
      }
      Totals sent;
      memcpy(&sent, message, sizeof(Totals));
      return sent;
    };
    totals = read(own / warps * warps + lane % warps);
    if constexpr (warps > warp) {
      merge(totals, read(warp + lane));
    }
    merge_across_lanes<(warps > warp ? warp : warps)>(totals);
  }
}

// Merges the totals of a team whose threads lie `spacing` apart.
template <class Config, int width, class Totals>
RABBET_FUNCTION void merge_spaced(Totals& totals) {
  constexpr int spacing = Config::threads / Config::team;
  constexpr int in_warp = spacing < warp ? warp / spacing : 1;
  constexpr int holders = Config::team / in_warp;
  merge_across_lanes<in_warp, spacing>(totals);
  if constexpr (holders > 1) {
    const int in_team = threadIdx.x / spacing;
    const int team = threadIdx.x % spacing;
    totals.each([&]<class Total>(Total& total) {
      auto* slots = static_cast<Total*>(exchange_memory<holders * spacing, 16 * width>());
      __syncthreads();
      if (in_team % in_warp == 0) {
        slots[in_team / in_warp * spacing + team] = total;
      }
      __syncthreads();
      total = slots[team];
#pragma unroll 1
      for (int holder = 1; holder < holders; ++holder) {
        total.merge(slots[holder * spacing + team]);
      }
    });
  }
}

// A site that tells scans and sorts which team it belongs to.
template <class Config, class Program, class Base>
struct TeamSite : Base {
  using Team = Config;

  RABBET_FUNCTION auto columns() const { return Program::columns(this->arguments); }
};

// One thread of a team, which takes its share of a group through every sweep.
template <class Config, class Program, class Arguments>
class TeamThread {
 public:
  using Ctas = Cluster<Config::cluster, Program::sweeps>;

  RABBET_FUNCTION TeamThread(const Arguments& arguments, u32 block) : arguments_(arguments) {
    constexpr int teams = Config::cluster * Config::threads / Config::team;
    const int thread = Ctas::rank() * Config::threads + threadIdx.x;
    in_team_ = along_rows ? thread / teams : thread % Config::team;
    const Count team = Count{block / Config::cluster} * teams +
                       (along_rows ? thread % teams : thread / Config::team);

    const Index size = Program::group_size(arguments);
    const Index rows = Program::rows(arguments);
    const Index columns = Program::columns(arguments);
    const Count teams_across = divide_up<Count>(columns, along_rows ? width : size);
    const Count teams_down = divide_up<Count>(rows, along_rows ? size : 1);
    const Count band = team / teams_across;
    batch_ = Program::batches(arguments) == 1 ? 0 : band / teams_down;
    row_ = (band - batch_ * teams_down) * (along_rows ? size : 1);
    column_ = team % teams_across * (along_rows ? width : size);
    const Index left = along_rows ? rows - row_ : columns - column_;
    const bool exists = band < teams_down * Program::batches(arguments);
    length_ = !exists ? 0 : left < size ? left : size;
  }

  template <int sweep = 0>
  RABBET_FUNCTION void run_sweeps() {
    TotalsOf<Program, sweep> totals;
    if constexpr (Config::held) {
      run_batch<sweep>(in_team_, totals);
    } else {
      const Index end =
          Config::in_step ? Program::group_size(arguments_) + in_team_ * step : length_;
#pragma unroll 1
      for (Index run = in_team_; run * step < end; run += Config::team * Config::runs) {
        run_batch<sweep>(run, totals);
      }
    }
    if constexpr (sweep == 0) {
      Ctas::wait_until_open();
    }
    if constexpr (decltype(totals)::count > 0 && along_rows) {
      merge_spaced<Config, width>(totals);
    } else if constexpr (decltype(totals)::count > 0) {
      merge_neighbours<Config, Ctas>(sweep, totals);
    }
    TeamSite<Config, Program, typename Site::Direct> first{direct_site(0)};
    Program::finish(Sweep<sweep>{}, first, totals, shared_);
    if constexpr (sweep + 1 < Program::sweeps) {
      run_sweeps<sweep + 1>();
    }
  }

 private:
  using Index = typename Program::Index;
  using Count = typename Choose<sizeof(Index) == 8, u64, u32>::Type;  // divides faster
  using Site = TeamSite<Config, Program, AheadSite<Program, Arguments, Config::ragged>>;
  static constexpr bool along_rows = Program::axis == Axis::row;
  static constexpr int width = Program::width;
  static constexpr int step = along_rows ? 1 : width;  // from one run of a group to the next

  RABBET_FUNCTION typename Site::Direct direct_site(Index run) const {
    const Index along = run * step;
    const Index remaining = along_rows ? Program::columns(arguments_) - column_ : length_ - along;
    const bool exists = along < length_;
    return {arguments_,
            batch_,
            row_ + (along_rows ? along : 0),
            column_ + (along_rows ? 0 : along),
            Config::ragged ? lanes_inside<width>(exists, remaining) : exists * width,
            in_team_ == 0};
  }

  template <int sweep, class Totals>
  RABBET_FUNCTION void run_batch(Index first_run, Totals& totals) {
    const auto site_of = [&](int i) { return Site{{direct_site(first_run + i * Config::team)}}; };
    with_sites<Config::runs>(site_of, [&](auto& sites) {
#pragma unroll
      for (int i = 0; i < Config::runs; ++i) {
        sites[i].template fetch_sweep<sweep>();
      }
#pragma unroll
      for (int i = 0; i < Config::runs; ++i) {
        Program::run(Sweep<sweep>{}, sites[i], carries_[i], carries_[i], shared_, totals);
      }
    });
  }

  const Arguments& arguments_;
  int in_team_;
  Index batch_, row_, column_;  // where the group starts
  Index length_;                // of the group; 0 for a team past the last group
  typename Program::Carry carries_[Config::runs];
  typename Program::Shared shared_;
};

template <class Config, class Program, class Arguments>
RABBET_FUNCTION void run(List<Program>, const Arguments& arguments, u32 block = blockIdx.x) {
  TeamThread<Config, Program, Arguments> thread(arguments, block);
  decltype(thread)::Ctas::open();
  wait_for_previous_kernel();
  let_next_kernel_start();
  thread.run_sweeps();
}

}  // namespace rabbet::reduction
