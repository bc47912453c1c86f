// The timings and rejections of one region's or one host operation's choices, and the rules for
// keeping them in the store.
//
// Only what would be found again is stored. A choice that met an accident, or whose timing was
// disturbed, is stored as *open*: with neither a time nor a reason. Whoever recalls it tries it.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "rabbet/cache.h"
#include "tune/benchmark.h"
#include "tune/compilation.h"

namespace rabbet::tune {

class Ranking {
 public:
  // Starts from what is known under the key of `blank`, unless `blank` asks for a full tuning and
  // that one is not. A store that cannot be used costs a warning.
  Ranking(cache::Tuning blank, Compilation& compilation);

  // The timed choices come first, and the first of them that is legal is the one to take.
  const std::vector<cache::Timing>& timings() const { return known_.tuning.timings; }
  const cache::Timing* find(const std::string& choice) const;  // null if it was never tried
  bool is_timed(const std::string& choice) const;
  bool is_open(const std::string& choice) const;
  // Whether no scratch data could be found on which the choices run without a fault.
  bool is_untunable() const { return untunable_; }

  // Whether a choice has just been left open, and this process would try it again.
  bool may_improve() const;
  // Whether the user has yet to hear of this rejection. An open choice has failed before.
  bool is_news(const std::string& choice, const std::string& reason) const;

  void reject(const std::string& choice, const std::string& reason);
  // Takes the measurements of one benchmark.
  void record(const std::vector<std::pair<std::string, Measurement>>& measurements);
  // For times that may have been disturbed unnoticed. This process uses them, and the store gets
  // their choices as open.
  void keep_times_to_process();
  void mark_untunable();
  // For when the list of choices itself was cut short by an accident.
  void keep_out_of_store() { is_storable_ = false; }

  // Makes the changes known to this process and to the store.
  void save();

 private:
  void recall();
  cache::Tuning lasting_part() const;
  void leave_open();

  Compilation& compilation_;
  KnownTuning known_;
  std::set<std::string> recalled_open_;
  std::string stored_text_;  // what the store is believed to hold
  bool untunable_ = false;
  bool is_storable_ = true;
  bool has_changed_ = false;
  bool has_left_open_ = false;
};

}  // namespace rabbet::tune
