// Runs the program between the products on a thread's accumulators of one block.
#pragma once

#include "cuda/attention/score_loads.h"

namespace rabbet::attention {

template <class Config, class Arguments>
struct ScoreSite : LoadingSite<Config, Arguments> {
  const EarlyLoads<Config>& early;
  bool switched;
  op::Lanes<f32, 2> yielded[Config::plan.yields];

  template <class A, class... Indices>
  RABBET_FUNCTION auto load(const Indices&... indices) const {
    using Early = EarlyLoad<Config, A>;
    if constexpr (is_same<A, typename Config::Switch>) {
      return switched;
    } else if constexpr (Early::is_matrix || Early::is_vector) {
      return this->template value_of<A>(static_cast<const Early&>(early).current);
    } else {
      return this->template value_of<A>(this->template fetch_without_branch<A>(indices...));
    }
  }

  // Each of at most two yields enters at the end. A counter would put the site in local memory.
  RABBET_FUNCTION void yield(const op::Lanes<f32, 2>& value) {
    yielded[0] = yielded[Config::plan.yields - 1];
    yielded[Config::plan.yields - 1] = value;
  }
};

// Gives `take` each run's number and its site, which holds what the program has yielded. With the
// Switch known to be on, the compiler drops the mask and its loads from the plain copy.
template <class Config, bool is_plain, class Arguments, int count, class Take>
RABBET_FUNCTION void run_scores(const float (&scores)[count], const float (&side_scores)[count],
                                const Arguments& arguments, Tile corner, bool switched,
                                EarlyLoads<Config>& early, epilogue::Faults& faults, Take take) {
  using Scores = typename Config::Scores;
#pragma unroll
  for (int run = 0; run < count / 2; ++run) {
    early.turn_to(run);
    ScoreSite<Config, Arguments> site{
        site_at<Config, is_plain>(arguments, place_of_run<Config>(corner, run)), early,
        is_plain || switched};
    site.faults = &faults;
    site.accumulators[0] = {scores[2 * run], scores[2 * run + 1]};
    if constexpr (Config::plan.score_products() > 1) {
      site.accumulators[1] = {side_scores[2 * run], side_scores[2 * run + 1]};
    }
    typename Scores::Carry carry;
    TotalsOf<Scores, 0> totals;
    Scores::run(Sweep<0>{}, site, carry, carry, {}, totals);
    take(run, site);
  }
}

}  // namespace rabbet::attention
