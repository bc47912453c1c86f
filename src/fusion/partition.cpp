#include "fusion/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "fusion/grow_groups.h"
#include "fusion/join_operand_loops.h"
#include "fusion/join_producers.h"
#include "fusion/lower_group.h"
#include "fusion/movable_values.h"
#include "fusion/place_member.h"
#include "fusion/select_tasks.h"
#include "ir/dependencies.h"
#include "support/contains.h"
#include "support/fail.h"
#include "support/interrupt.h"

namespace rabbet::fusion {
namespace {

// Numbers the tasks in the order of the graph, so that the steps follow that order too.
void sort_tasks(TaskGraph& tasks) {
  std::vector<int> order(tasks.tasks.size());
  std::iota(order.begin(), order.end(), 0);
  const auto place = [&](int task) {
    return std::pair(tasks.tasks[task].node, tasks.tasks[task].value);
  };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return place(a) < place(b); });
  const std::vector<int> new_number = ir::inverse_permutation(order);
  const auto renumber = [&](std::vector<int>& list) {
    for (int& task : list) {
      task = new_number[task];
    }
  };
  std::vector<Task> sorted;
  sorted.reserve(order.size());
  for (const int task : order) {
    sorted.push_back(std::move(tasks.tasks[task]));
    renumber(sorted.back().reads);
    renumber(sorted.back().after);
  }
  tasks.tasks = std::move(sorted);
  for (std::optional<Provider>& provider : tasks.providers) {
    if (provider) {
      renumber(provider->tasks);
      provider->computed_by = provider->computed_by < 0 ? -1 : new_number[provider->computed_by];
    }
  }
}

std::vector<std::vector<int>> readers_of(const TaskGraph& tasks) {
  std::vector<std::vector<int>> readers(tasks.tasks.size());
  for (int task = 0; task < static_cast<int>(readers.size()); ++task) {
    for (const int read : tasks.tasks[task].reads) {
      readers[read].push_back(task);
    }
  }
  return readers;
}

ir::Dependencies dependencies_of(const TaskGraph& tasks) {
  std::vector<std::vector<int>> predecessors;
  for (const Task& task : tasks.tasks) {
    predecessors.push_back(task.reads);
    predecessors.back().insert(predecessors.back().end(), task.after.begin(), task.after.end());
  }
  return ir::Dependencies(predecessors);
}

// Adds the inputs that cannot be updated in place to the rules. Returns whether there were any.
bool defer_unsafe_updates(const Partition& result, const ir::Dependencies& dependencies,
                          PlacementRules& rules) {
  const TaskGraph& tasks = result.tasks;
  const std::vector<int>& unordered = dependencies.unordered();
  const std::size_t before = rules.deferred_updates.size();
  for (int task = 0; task < static_cast<int>(tasks.tasks.size()); ++task) {
    const Task& writer = tasks.tasks[task];
    if (writer.kind == Task::Kind::call ||
        tasks.buffers[writer.placement.buffer].kind != Buffer::Kind::input) {
      continue;
    }
    const ir::ValueId input = tasks.buffers[writer.placement.buffer].value;
    if (std::binary_search(unordered.begin(), unordered.end(), task)) {
      rules.deferred_updates[input] = "an input is still read after its new value is";
    } else if (!lower_group(tasks, {{seed_part(tasks, task)}}, result.readers)) {
      rules.deferred_updates[input] = "an update reads other elements of the input that it writes";
    }
  }
  return rules.deferred_updates.size() > before;
}

Partition partition_once(const ir::Graph& graph, PlacementRules placements, const SplitRule& rule,
                         const LibraryAccepts& accepts, const std::set<ir::ValueId>& moved) {
  while (true) {
    check_interrupt();
    Partition result{assign_buffers(graph, placements)};
    const bool for_library = accepts && rule.epilogue != Epilogue::none;
    const std::vector<ir::ValueId> biased =
        for_library ? select_bias_tasks(result.tasks) : std::vector<ir::ValueId>();
    select_pointwise_tasks(result.tasks, moved);
    sort_tasks(result.tasks);
    result.tasks.link();
    result.readers = readers_of(result.tasks);
    ir::Dependencies dependencies = dependencies_of(result.tasks);
    if (defer_unsafe_updates(result, dependencies, placements)) {
      continue;
    }
    expect(dependencies.unordered().empty(), "only updates in place can make a cycle");

    FusedGroups fused =
        grow_groups(result.tasks, result.readers, dependencies, rule, accepts, biased);
    join_producers(result.tasks, result.readers, dependencies, rule.forms, fused);
    if (contains(rule.forms, ir::Form::operand_loop)) {
      join_operand_loops(result.tasks, result.readers, dependencies, fused.groups);
    }
    std::map<int, Group> by_unit;
    for (Group& group : fused.groups) {
      const int unit = group.tasks().front();
      by_unit.emplace(unit, std::move(group));
    }
    for (const int unit : dependencies.order()) {
      if (const auto group = by_unit.find(unit); group != by_unit.end()) {
        result.steps.emplace_back(std::move(group->second));
      } else {
        result.steps.emplace_back(unit);
      }
    }
    result.refusals = std::move(fused.refusals);
    return result;
  }
}

}  // namespace

Partition partition(const ir::Graph& graph, const PlacementRules& placements, const SplitRule& rule,
                    const LibraryAccepts& accepts) {
  Partition greedy = partition_once(graph, placements, rule, accepts, {});
  const std::set<ir::ValueId> moved = find_movable_values(greedy);
  if (moved.empty()) {
    return greedy;
  }
  return partition_once(graph, placements, rule, accepts, moved);
}

std::vector<ir::NodeId> nodes_of(const TaskGraph& tasks, const Group& group) {
  std::set<ir::NodeId> nodes;
  std::vector<ir::ValueId> pending;
  for (const int task : group.computed_tasks()) {
    if (tasks.tasks[task].kind != Task::Kind::copy) {
      nodes.insert(tasks.tasks[task].node);
    }
    const std::vector<ir::ValueId> evaluated = tasks.evaluated_by(task);
    pending.insert(pending.end(), evaluated.begin(), evaluated.end());
  }
  while (!pending.empty()) {
    const ir::ValueId value = pending.back();
    pending.pop_back();
    if (!tasks.is_provided(value) && nodes.insert(tasks.graph->producer_id(value)).second) {
      const std::vector<ir::ValueId>& operands = tasks.graph->producer(value).operands;
      pending.insert(pending.end(), operands.begin(), operands.end());
    }
  }
  return {nodes.begin(), nodes.end()};
}

std::string copy_reason(const TaskGraph& tasks, const Group& group) {
  for (const ir::NodeId id : nodes_of(tasks, group)) {
    const ir::Node& node = tasks.graph->node(id);
    if (node.as<ir::View>() == nullptr && node.as<ir::Store>() == nullptr &&
        node.as<ir::Concat>() == nullptr) {
      return "";
    }
  }
  return tasks.tasks[group.tasks().front()].copy_reason;
}

}  // namespace rabbet::fusion
