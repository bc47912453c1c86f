#include "tune/track_record.h"

#include <algorithm>

#include "tune/shortlist.h"

namespace rabbet::tune {
namespace {

// A larger error comes from fixed costs or a disturbance, and says little about other sizes.
constexpr double largest_correction = 2;

double time_over_estimate(const ChoiceReport& choice) {
  const double time = choice.microseconds.value_or(0);
  return time > 0 && choice.estimated_microseconds > 0 ? time / choice.estimated_microseconds : 1;
}

}  // namespace

void TrackRecord::add_decision(std::span<const ChoiceReport> choices) {
  const ChoiceReport& chosen = *std::ranges::find_if(choices, &ChoiceReport::chosen);
  corrections_.try_emplace(chosen.name, 1);
  for (const ChoiceReport& choice : choices) {
    if (choice.microseconds && chosen.microseconds && choice.rejected.empty()) {
      corrections_[choice.name] =
          std::clamp(time_over_estimate(choice) / time_over_estimate(chosen),
                     1 / largest_correction, largest_correction);
    }
  }
}

bool TrackRecord::vouches_for(const std::string& choice) const {
  return corrections_.contains(choice) && !failed_.contains(choice);
}

std::vector<int> TrackRecord::proven(std::span<const target::Choice> choices,
                                     std::vector<int> positions) const {
  if (positions.empty()) {
    return positions;
  }
  const target::Choice& best = choices[positions.front()];
  std::erase_if(positions, [&](int position) {
    return !vouches_for(choices[position].name) || takes_much_more_memory(choices[position], best);
  });
  std::ranges::stable_sort(positions, {}, [&](int position) {
    return choices[position].estimated_microseconds * corrections_.at(choices[position].name);
  });
  return positions;
}

}  // namespace rabbet::tune
