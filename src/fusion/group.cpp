#include "fusion/group.h"

namespace rabbet::fusion {

std::vector<int> Group::tasks() const {
  std::vector<int> all;
  for (const GroupPart& part : parts) {
    for (const Member& member : part.members) {
      all.push_back(member.task);
    }
  }
  return all;
}

ir::Coordinates reduced_coordinates(const ir::Reduce& reduce, ir::Coordinates at) {
  for (const int axis : reduce.axes) {
    at[axis] = reduce.block > 0 ? at[axis] / reduce.block : ir::Index();
  }
  return at;
}

ir::Coordinates result_coordinates(const TaskGraph& tasks, const Member& member) {
  const auto* reduce = tasks.computes<ir::Reduce>(member.task);
  return reduce != nullptr ? reduced_coordinates(*reduce, member.at) : member.at;
}

}  // namespace rabbet::fusion
