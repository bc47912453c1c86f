// What a region's choices have shown at any of its sizes. It picks the choice that stands in at a
// size that has not been tuned.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "rabbet/report.h"
#include "target/choice.h"

namespace rabbet::tune {

class TrackRecord {
 public:
  // Takes in the choices of a decision. The chosen one counts as checked.
  void add_decision(std::span<const ChoiceReport> choices);
  void add_failure(const std::string& choice) { failed_.insert(choice); }

  // Whether the choice has passed a check, and never failed.
  bool vouches_for(const std::string& choice) const;
  // Those of these positions in `choices` that it vouches for, the likeliest winner first. None
  // takes much more memory than the first position, which has the best estimate.
  std::vector<int> proven(std::span<const target::Choice> choices,
                          std::vector<int> positions) const;

 private:
  // What each estimate was off by when it was last measured, against the winner's.
  std::map<std::string, double> corrections_;
  std::set<std::string> failed_;
};

}  // namespace rabbet::tune
