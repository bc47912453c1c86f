#include "fusion/group.h"

namespace rabbet::fusion {
namespace {

std::vector<int> members_of(const std::vector<GroupPart>& parts) {
  std::vector<int> all;
  for (const GroupPart& part : parts) {
    for (const Member& member : part.members) {
      all.push_back(member.task);
    }
  }
  return all;
}

std::vector<int> members_of_last_step(const Group& group) {
  std::vector<int> all = members_of(group.parts);
  for (const OperandLoop& over_operand : group.operand_loops) {
    for (const Member& member : over_operand.loop.members) {
      all.push_back(member.task);
    }
  }
  return all;
}

}  // namespace

bool GroupPart::join(const GroupPart& other) {
  if (columns != other.columns || (reduced && other.reduced && reduced != other.reduced)) {
    return false;
  }
  products.insert(products.end(), other.products.begin(), other.products.end());
  members.insert(members.end(), other.members.begin(), other.members.end());
  reduced = reduced ? reduced : other.reduced;
  return true;
}

std::vector<int> Group::products() const {
  std::vector<int> all;
  for (const GroupPart& part : parts) {
    all.insert(all.end(), part.products.begin(), part.products.end());
  }
  return all;
}

std::vector<int> Group::row_results() const {
  std::vector<int> all;
  if (has_online_softmax) {
    for (const Member& member : links.back().members) {
      if (member.per_group) {
        all.push_back(member.task);
      }
    }
  }
  return all;
}

std::vector<int> Group::final_tasks() const {
  std::vector<int> all = members_of_last_step(*this);
  const std::vector<int> of_rows = row_results();
  all.insert(all.end(), of_rows.begin(), of_rows.end());
  return all;
}

std::vector<int> Group::tasks() const {
  std::vector<int> all = members_of_last_step(*this);
  const std::vector<int> linked = members_of(links);
  all.insert(all.end(), linked.begin(), linked.end());
  all.insert(all.end(), inlined.begin(), inlined.end());
  return all;
}

std::vector<int> Group::computed_tasks() const {
  std::vector<int> all = tasks();
  all.insert(all.end(), borrowed.begin(), borrowed.end());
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
