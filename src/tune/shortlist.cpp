#include "tune/shortlist.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string_view>

namespace rabbet::tune {
namespace {

using target::Choice;
using target::StepKind;

// The cost models are trusted to within this factor among choices of one kind.
constexpr double hopeless_ratio = 2;
constexpr std::int64_t wasteful_bytes = std::int64_t{256} << 20;
// Library algorithms need no compiling.
constexpr int library_breadth = 6;
constexpr int most_loop_kernels = 4;

// Leaves the choices of this kind with the lowest or the highest rank. False if there are none.
bool narrow(std::span<const Choice> choices, std::vector<int>& positions, StepKind kind,
            bool most_fused) {
  std::set<int> ranks;
  for (const int position : positions) {
    if (choices[position].kind == kind) {
      ranks.insert(choices[position].fusion_rank);
    }
  }
  if (ranks.empty()) {
    return false;
  }
  const int rank = most_fused ? *ranks.begin() : *ranks.rbegin();
  std::erase_if(positions, [&](int position) {
    return choices[position].kind != kind || choices[position].fusion_rank != rank;
  });
  return true;
}

int places_for(StepKind kind, int breadth) {
  if (kind == StepKind::library) {
    return library_breadth;
  }
  return kind == StepKind::loop ? std::min(breadth, most_loop_kernels) : breadth;
}

// Whether the choice is unlikely to win, and trying it would take much memory.
bool is_wasteful(const Choice& choice, const Choice& best) {
  return choice.estimated_microseconds > hopeless_ratio * best.estimated_microseconds &&
         takes_much_more_memory(choice, best);
}

// The choices at `positions` are of one kind.
std::vector<int> shortlist_of_kind(std::span<const Choice> choices, std::span<const int> positions,
                                   int breadth) {
  const Choice& best = choices[positions.front()];
  const std::size_t places = places_for(best.kind, breadth);
  std::vector<int> taken;
  std::vector<int> runners_up;
  std::set<std::string_view> families;
  for (const int position : positions) {
    const Choice& choice = choices[position];
    if (choice.estimated_microseconds > hopeless_ratio * best.estimated_microseconds) {
      break;
    }
    const bool leads_family = families.insert(choice.family).second;
    (leads_family && taken.size() < places ? taken : runners_up).push_back(position);
  }
  // The families' leaders fill at most half of the places at the cost of the runners-up.
  const std::size_t left = places - std::min(taken.size(), (places + 1) / 2);
  runners_up.resize(std::min(runners_up.size(), left));
  taken.insert(taken.end(), runners_up.begin(), runners_up.end());
  return taken;
}

}  // namespace

bool takes_much_more_memory(const Choice& choice, const Choice& other) {
  const auto bytes = [](const Choice& of) {
    return std::reduce(of.temporary_bytes.begin(), of.temporary_bytes.end()).value();
  };
  return bytes(choice) - bytes(other) > wasteful_bytes;
}

bool needs_verifying(const Choice& choice) {
  return std::ranges::any_of(
      choice.steps, [](const target::ChoiceStep& step) { return step.candidate.needs_verifying; });
}

std::vector<int> eligible_choices(std::span<const Choice> choices, Preference preference,
                                  bool can_verify) {
  std::vector<int> positions;
  for (int position = 0; position < std::ssize(choices); ++position) {
    if (choices[position].rejected.empty() && (can_verify || !needs_verifying(choices[position]))) {
      positions.push_back(position);
    }
  }
  if (preference == Preference::templates) {
    narrow(choices, positions, StepKind::own_product, true);
  } else if (preference == Preference::library) {
    narrow(choices, positions, StepKind::library, true);
  } else if (preference == Preference::unfused &&
             !narrow(choices, positions, StepKind::library, false)) {
    narrow(choices, positions, StepKind::own_product, false);
  }
  return positions;
}

std::vector<int> shortlist(std::span<const Choice> choices, std::span<const int> eligible,
                           int breadth) {
  std::map<StepKind, std::vector<int>> by_kind;
  for (const int position : eligible) {
    by_kind[choices[position].kind].push_back(position);
  }
  std::vector<int> taken;
  for (const auto& [kind, positions] : by_kind) {
    if (is_wasteful(choices[positions.front()], choices[eligible.front()])) {
      continue;
    }
    const std::vector<int> of_kind = shortlist_of_kind(choices, positions, breadth);
    taken.insert(taken.end(), of_kind.begin(), of_kind.end());
  }
  std::ranges::sort(taken);
  return taken;
}

}  // namespace rabbet::tune
