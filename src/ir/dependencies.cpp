#include "ir/dependencies.h"

#include <algorithm>
#include <queue>
#include <unordered_set>

#include "support/contains.h"

namespace rabbet::ir {

Dependencies::Dependencies(const std::vector<std::vector<int>>& predecessors)
    : units_(predecessors.size()) {
  const int count = static_cast<int>(units_.size());
  std::vector<std::size_t> waiting(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int unit = 0; unit < count; ++unit) {
    units_[unit].predecessors = predecessors[unit];
    for (const int predecessor : predecessors[unit]) {
      units_[predecessor].successors.push_back(unit);
    }
    waiting[unit] = predecessors[unit].size();
    if (waiting[unit] == 0) {
      ready.push(unit);
    }
  }
  for (int position = 0; !ready.empty(); ++position) {
    Unit& unit = units_[ready.top()];
    ready.pop();
    unit.position = position;
    for (const int successor : unit.successors) {
      if (--waiting[successor] == 0) {
        ready.push(successor);
      }
    }
  }
  for (int unit = 0; unit < count; ++unit) {
    if (waiting[unit] != 0) {
      unordered_.push_back(unit);
    }
  }
}

int Dependencies::representative(int unit) const {
  while (units_[unit].merged_into >= 0) {
    unit = units_[unit].merged_into;
  }
  return unit;
}

std::vector<int> Dependencies::reach(std::span<const int> units, Direction direction) const {
  const auto [first, last] = std::minmax_element(units.begin(), units.end(), [&](int a, int b) {
    return units_[a].position < units_[b].position;
  });
  std::unordered_set<int> seen(units.begin(), units.end());
  std::vector<int> pending(units.begin(), units.end());
  std::vector<int> reached;
  while (!pending.empty()) {
    const Unit& unit = units_[pending.back()];
    pending.pop_back();
    for (const int edge : direction == Direction::forward ? unit.successors : unit.predecessors) {
      const int next = representative(edge);
      const int position = units_[next].position;
      if (position > units_[*first].position && position < units_[*last].position &&
          seen.insert(next).second) {
        reached.push_back(next);
        pending.push_back(next);
      }
    }
  }
  return reached;
}

bool Dependencies::path_returns(std::span<const int> units) const {
  for (const int unit : reach(units, Direction::forward)) {
    for (const int successor : units_[unit].successors) {
      if (contains(units, representative(successor))) {
        return true;
      }
    }
  }
  return false;
}

void Dependencies::merge(std::span<const int> units) {
  // Of the units in between, ancestors only ever move earlier and descendants later, into
  // positions that these units held. So all others can stay where they are.
  std::vector<int> ancestors = reach(units, Direction::backward);
  std::vector<int> descendants = reach(units, Direction::forward);
  const auto earlier = [&](int a, int b) { return units_[a].position < units_[b].position; };
  std::sort(ancestors.begin(), ancestors.end(), earlier);
  std::sort(descendants.begin(), descendants.end(), earlier);

  std::vector<int> positions;
  for (const std::span<const int> group :
       {units, std::span<const int>(ancestors), std::span<const int>(descendants)}) {
    for (const int unit : group) {
      positions.push_back(units_[unit].position);
    }
  }
  std::sort(positions.begin(), positions.end());
  for (std::size_t i = 0; i < ancestors.size(); ++i) {
    units_[ancestors[i]].position = positions[i];
  }
  const std::size_t first_descendant = positions.size() - descendants.size();
  for (std::size_t i = 0; i < descendants.size(); ++i) {
    units_[descendants[i]].position = positions[first_descendant + i];
  }

  Unit& merged = units_[units.front()];
  merged.position = positions[ancestors.size()];
  for (const int unit : units.subspan(1)) {
    Unit& absorbed = units_[unit];
    absorbed.merged_into = units.front();
    merged.predecessors.insert(merged.predecessors.end(), absorbed.predecessors.begin(),
                               absorbed.predecessors.end());
    merged.successors.insert(merged.successors.end(), absorbed.successors.begin(),
                             absorbed.successors.end());
  }
}

std::vector<int> Dependencies::order() const {
  std::vector<int> remaining;
  for (int unit = 0; unit < static_cast<int>(units_.size()); ++unit) {
    if (units_[unit].merged_into < 0) {
      remaining.push_back(unit);
    }
  }
  std::sort(remaining.begin(), remaining.end(),
            [&](int a, int b) { return units_[a].position < units_[b].position; });
  return remaining;
}

}  // namespace rabbet::ir
