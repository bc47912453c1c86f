#include "tune/ranking.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "rabbet/error.h"
#include "support/log.h"
#include "tune/failure.h"
#include "tune/tuning_text.h"

namespace rabbet::tune {
namespace {

// How often one process tries open choices while it has another that works. Without a bound, a
// choice that can never launch would stall every new size.
constexpr int most_attempts = 2;

bool has_time(const cache::Timing& timing) {
  return timing.microseconds.has_value();
}

double time_of(const cache::Timing& timing) {
  return timing.microseconds.value_or(std::numeric_limits<double>::infinity());
}

}  // namespace

Ranking::Ranking(cache::Tuning blank, Compilation& compilation)
    : compilation_(compilation), known_{std::move(blank)} {
  recall();
}

void Ranking::recall() {
  RecentMap<KnownTuning>& recent = compilation_.target_context().tunings();
  std::shared_ptr<const KnownTuning> found = recent.find(known_.tuning.key);
  if (!found) {
    try {
      if (std::optional<cache::Tuning> stored = compilation_.store().find(known_.tuning.key)) {
        found = std::make_shared<KnownTuning>(KnownTuning{std::move(*stored)});
        recent.insert(known_.tuning.key, found);
      }
    } catch (const Error& error) {
      compilation_.warn(fmt::format("earlier tuning results could not be read: {}", error.what()));
    }
  }
  if (!found || (known_.tuning.full && !found->tuning.full)) {
    return;
  }
  known_ = *found;
  untunable_ = timings().empty();
  stored_text_ = to_text(known_.attempts == 0 ? known_.tuning : lasting_part());
  if (known_.attempts < most_attempts || std::ranges::none_of(timings(), has_time)) {
    known_.tuning = lasting_part();
    known_.disturbed.clear();
  }
  for (const cache::Timing& timing : timings()) {
    if (is_open(timing.choice)) {
      recalled_open_.insert(timing.choice);
    }
  }
}

cache::Tuning Ranking::lasting_part() const {
  cache::Tuning tuning = known_.tuning;
  for (cache::Timing& timing : tuning.timings) {
    if (has_time(timing) ? known_.disturbed.contains(timing.choice)
                         : !will_recur(timing.rejected)) {
      timing.microseconds.reset();
      timing.rejected.clear();
    }
  }
  std::stable_partition(tuning.timings.begin(), tuning.timings.end(), has_time);
  return tuning;
}

const cache::Timing* Ranking::find(const std::string& choice) const {
  const auto timing = std::ranges::find(timings(), choice, &cache::Timing::choice);
  return timing != timings().end() ? &*timing : nullptr;
}

bool Ranking::is_timed(const std::string& choice) const {
  const cache::Timing* timing = find(choice);
  return timing != nullptr && has_time(*timing);
}

bool Ranking::is_open(const std::string& choice) const {
  const cache::Timing* timing = find(choice);
  return timing != nullptr && !has_time(*timing) && timing->rejected.empty();
}

bool Ranking::may_improve() const {
  return has_left_open_ && known_.attempts < most_attempts;
}

bool Ranking::is_news(const std::string& choice, const std::string& reason) const {
  return !recalled_open_.contains(choice) || will_recur(reason);
}

void Ranking::leave_open() {
  if (!std::exchange(has_left_open_, true)) {
    ++known_.attempts;
  }
}

void Ranking::reject(const std::string& choice, const std::string& reason) {
  std::vector<cache::Timing>& all = known_.tuning.timings;
  auto timing = std::ranges::find(all, choice, &cache::Timing::choice);
  if (timing == all.end()) {
    timing = all.emplace(all.end());
  }
  *timing = {.choice = choice, .rejected = reason};
  std::stable_partition(all.begin(), all.end(), has_time);
  known_.disturbed.erase(choice);
  has_changed_ = true;
  if (!will_recur(reason)) {
    leave_open();
  }
}

// Times from other sizes of a bucket cannot be compared with these. So the new winner takes the
// place of the best choice that it has run against, or else comes after all that are timed: those
// would have taken part had they been legal at this size.
void Ranking::record(const std::vector<std::pair<std::string, Measurement>>& measurements) {
  std::set<std::string> names;
  std::vector<cache::Timing> fresh;
  for (const auto& [choice, measurement] : measurements) {
    log_message("{}: {} takes {:.1f} us{}", known_.tuning.subject, choice, measurement.microseconds,
                measurement.disturbed ? ", but its runs were disturbed" : "");
    names.insert(choice);
    fresh.push_back({choice, measurement.microseconds});
    known_.disturbed.erase(choice);
    if (measurement.disturbed) {
      known_.disturbed.insert(choice);
      leave_open();
    }
  }
  if (fresh.empty()) {
    return;
  }
  std::ranges::stable_sort(fresh, {}, time_of);

  std::vector<cache::Timing>& all = known_.tuning.timings;
  const auto is_replaced = [&](const cache::Timing& old) { return names.contains(old.choice); };
  const auto keeps_lead = [&](const cache::Timing& old) {
    return has_time(old) && !is_replaced(old);
  };
  const auto place = std::ranges::find_if_not(all, keeps_lead) - all.begin();
  std::erase_if(all, is_replaced);
  const auto winner = all.insert(all.begin() + place, fresh.begin(), fresh.end());
  std::ranges::stable_sort(winner + 1, all.end(), {}, time_of);
  has_changed_ = true;
}

void Ranking::keep_times_to_process() {
  for (const cache::Timing& timing : timings()) {
    if (has_time(timing)) {
      known_.disturbed.insert(timing.choice);
    }
  }
  known_.attempts = most_attempts;
}

// In the store that is a tuning with no timings.
void Ranking::mark_untunable() {
  if (std::ranges::none_of(timings(), has_time)) {
    known_.tuning.timings.clear();
    untunable_ = has_changed_ = true;
  }
}

void Ranking::save() {
  if (!std::exchange(has_changed_, false)) {
    return;
  }
  compilation_.target_context().tunings().insert(known_.tuning.key,
                                                 std::make_shared<KnownTuning>(known_));
  const cache::Tuning lasting = lasting_part();
  std::string text = to_text(lasting);
  if (!is_storable_ || text == stored_text_) {
    return;
  }
  stored_text_ = std::move(text);
  try {
    compilation_.store().insert({&lasting, 1});
  } catch (const Error& error) {
    compilation_.warn(fmt::format("tuning results are not being kept: {}", error.what()));
  }
}

}  // namespace rabbet::tune
