#include "fusion/join_operand_loops.h"

#include <algorithm>
#include <array>
#include <map>

#include "fusion/lower_group.h"
#include "ir/operand_loops.h"
#include "support/contains.h"

namespace rabbet::fusion {
namespace {

// A product of fewer rows runs in a kernel that keeps no operand in shared memory.
constexpr std::int64_t most_few_rows = 64;

// For each buffer, the groups that are loops reducing whole columns of it.
std::map<int, std::vector<Group*>> column_loops(const TaskGraph& tasks,
                                                std::vector<Group>& groups) {
  std::map<int, std::vector<Group*>> loops;
  for (Group& group : groups) {
    const GroupPart& part = group.parts.front();
    if (group.has_product() || !part.reduced || part.reduced->block != 0) {
      continue;
    }
    const std::vector<ir::ValueId>& sources = tasks.tasks[part.members.front().task].sources;
    if (sources.size() == 1) {
      loops[tasks.providers[sources.front()]->placement.buffer].push_back(&group);
    }
  }
  return loops;
}

bool may_have_loop(const TaskGraph& tasks, const GroupPart& part) {
  const ir::Type& left = tasks.graph->type(tasks.operand_value(part.products.front(), Side::left));
  return part.products.size() == 1 && byte_size(left.dtype) == 2 && !part.rows.varies() &&
         !part.columns.varies() && part.rows > most_few_rows;
}

bool is_ordered_within(const TaskGraph& tasks, const std::vector<int>& members) {
  const auto is_member = [&](int task) { return contains(members, task); };
  return std::ranges::any_of(
      members, [&](int task) { return std::ranges::any_of(tasks.tasks[task].after, is_member); });
}

}  // namespace

void join_operand_loops(const TaskGraph& tasks, const std::vector<std::vector<int>>& readers,
                        ir::Dependencies& dependencies, std::vector<Group>& groups) {
  std::map<int, std::vector<Group*>> loops = column_loops(tasks, groups);
  const auto join = [&](Group& group, std::size_t part, Side side, Group& loop) {
    Group joined = group;
    joined.operand_loops.push_back({part, side, loop.parts.front()});
    const std::array units{group.tasks().front(), loop.tasks().front()};
    const Refusable<LoweredGroup> lowered = lower_group(tasks, joined, readers);
    if (!lowered || !ir::sums_operand(lowered->kernel, lowered->kernel.parts[part]) ||
        is_ordered_within(tasks, joined.tasks()) || dependencies.path_returns(units)) {
      return false;
    }
    dependencies.merge(units);
    group = std::move(joined);
    loop = {};
    return true;
  };
  const auto join_any = [&](Group& group, std::size_t part, Side side) {
    const int buffer = tasks.operand_placement(group.parts[part].products.front(), side).buffer;
    return std::ranges::any_of(loops[buffer], [&](Group* loop) {
      return !loop->parts.empty() && join(group, part, side, *loop);
    });
  };
  for (Group& group : groups) {
    for (std::size_t part = 0; part < group.parts.size() && group.has_product(); ++part) {
      if (may_have_loop(tasks, group.parts[part]) && !join_any(group, part, Side::right)) {
        join_any(group, part, Side::left);
      }
    }
  }
  std::erase_if(groups, [](const Group& group) { return group.parts.empty(); });
}

}  // namespace rabbet::fusion
