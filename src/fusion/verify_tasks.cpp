// The verifier of a graph's tasks and of the steps that they are grouped into.
#include <algorithm>
#include <map>

#include "fusion/placement_checks.h"
#include "fusion/verify.h"
#include "ir/segments.h"
#include "support/contains.h"
#include "support/fail.h"

namespace rabbet::fusion {
namespace {

constexpr int no_step = -1;

template <class... Args>
[[noreturn]] void reject(int task, fmt::format_string<Args...> format, Args&&... args) {
  internal_error("task t{}: {}", task, fmt::format(format, std::forward<Args>(args)...));
}

void check_placement(const TaskGraph& tasks, int task, const Placement& placement,
                     ir::ValueId value) {
  if (const auto reason = misfit(placement, tasks.graph->type(value), tasks.buffers)) {
    reject(task, "{}", *reason);
  }
}

// A product's task has the shared left operand and its own right one.
std::vector<ir::ValueId> placed_operands(const Task& task, const ir::Node& node) {
  if (task.kind == Task::Kind::call) {
    return node.operands;
  }
  if (task.kind == Task::Kind::compute && node.as<ir::Contract>() != nullptr) {
    std::vector operands{node.operands[0], node.operands[1 + task.value - node.results.front()]};
    if (ir::is_segmented(node)) {
      operands.push_back(node.operands.back());
    }
    return operands;
  }
  return {};
}

void check_work(const TaskGraph& tasks, int number) {
  const Task& task = tasks.tasks[number];
  if (task.node < 0 || task.node >= tasks.graph->node_count()) {
    reject(number, "there is no node {}", task.node);
  }
  const ir::Node& node = tasks.node_of(number);
  const bool is_call = task.kind == Task::Kind::call;
  if (task.kind != Task::Kind::copy &&
      (is_call != (node.as<ir::Call>() != nullptr) ||
       (task.kind == Task::Kind::scatter) != (node.as<ir::Scatter>() != nullptr))) {
    reject(number, "a task of its kind cannot carry out a {}", name_of(node.operation));
  }
  if (!is_call) {
    if (!contains(node.results, task.value)) {
      reject(number, "v{} is no result of its node", task.value);
    }
    check_placement(tasks, number, task.placement, task.value);
  }
  if (task.kind == Task::Kind::compute &&
      (!tasks.providers[task.value] || tasks.providers[task.value]->computed_by != number)) {
    reject(number, "it computes v{}, but that value's provider does not name it", task.value);
  }
  const std::vector<ir::ValueId> operands = placed_operands(task, node);
  if (task.operands.size() != operands.size()) {
    reject(number, "it has places for {} operands instead of {}", task.operands.size(),
           operands.size());
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    check_placement(tasks, number, task.operands[i], operands[i]);
  }
}

void check_reads(const Partition& partition, int number) {
  const TaskGraph& tasks = partition.tasks;
  const Task& task = tasks.tasks[number];
  for (const std::vector<int>* others : {&task.reads, &task.after}) {
    for (const int other : *others) {
      if (other < 0 || other >= std::ssize(tasks.tasks) || other == number) {
        reject(number, "it cannot depend on t{}", other);
      }
    }
  }
  for (const ir::ValueId source : task.sources) {
    if (source < 0 || source >= tasks.graph->value_count() || !tasks.providers[source]) {
      reject(number, "it reads v{}, which nothing provides", source);
    }
    for (const int writer : tasks.providers[source]->tasks) {
      if (!std::ranges::binary_search(task.reads, writer)) {
        reject(number, "it reads v{} without waiting for t{}, which writes it", source, writer);
      }
    }
  }
  for (const int read : task.reads) {
    if (!std::ranges::binary_search(partition.readers[read], number)) {
      reject(number, "it reads t{}, but is not among that task's readers", read);
    }
  }
}

std::vector<int> steps_of_tasks(const Partition& partition) {
  const std::vector<Task>& tasks = partition.tasks.tasks;
  std::vector<int> step_of(tasks.size(), no_step);
  for (int step = 0; step < std::ssize(partition.steps); ++step) {
    const auto* group = std::get_if<Group>(&partition.steps[step]);
    for (const int task :
         group != nullptr ? group->tasks() : std::vector{std::get<int>(partition.steps[step])}) {
      if (task < 0 || task >= std::ssize(tasks)) {
        reject(task, "step {} holds it, but there is no such task", step);
      }
      if (step_of[task] != no_step) {
        reject(task, "it is in steps {} and {}", step_of[task], step);
      }
      if ((tasks[task].kind == Task::Kind::call) != (group == nullptr)) {
        reject(task, "step {} is a {}, which this task cannot be in", step,
               group ? "group" : "call");
      }
      step_of[task] = step;
    }
  }
  if (const auto missing = std::ranges::find(step_of, no_step); missing != step_of.end()) {
    reject(static_cast<int>(missing - step_of.begin()), "it is in no step");
  }
  return step_of;
}

void check_order(const TaskGraph& tasks, int number, const std::vector<int>& step_of) {
  const Task& task = tasks.tasks[number];
  for (const int read : task.reads) {
    if (step_of[read] > step_of[number]) {
      reject(number, "it is in step {}, but reads t{} of step {}", step_of[number], read,
             step_of[read]);
    }
  }
  for (const int earlier : task.after) {
    const bool may_share_step =
        tasks.stands_for_piece(number, earlier) || tasks.overwrites_source(number, earlier);
    if (step_of[earlier] > step_of[number] ||
        (step_of[earlier] == step_of[number] && !may_share_step)) {
      reject(number, "it is in step {}, but must come after t{} of step {}", step_of[number],
             earlier, step_of[earlier]);
    }
  }
}

// Checks what feeds the last product's operands. Those tasks' values never reach memory.
void check_links_and_inlined(const Partition& partition, const Group& group,
                             const std::vector<int>& step_of) {
  const TaskGraph& tasks = partition.tasks;
  const std::vector<int> final_tasks = group.final_tasks();
  std::vector<int> never_stored = group.tasks();
  std::erase_if(never_stored, [&](int task) { return contains(final_tasks, task); });
  for (const int number : never_stored) {
    const Task& task = tasks.tasks[number];
    if (!group.has_product()) {
      reject(number, "it is inlined or in a link, but its group has no product");
    }
    if (tasks.buffers[task.placement.buffer].kind != Buffer::Kind::scratch) {
      reject(number, "it is never stored, but b{} is needed after the kernel",
             task.placement.buffer);
    }
    for (const int reader : partition.readers[number]) {
      const auto* readers_group = std::get_if<Group>(&partition.steps[step_of[reader]]);
      if (readers_group == nullptr || !contains(readers_group->computed_tasks(), number)) {
        reject(number, "it is never stored, but t{} of step {} reads it", reader, step_of[reader]);
      }
    }
  }
  for (const int number : group.inlined) {
    if (tasks.computes<ir::Contract>(number) != nullptr ||
        tasks.computes<ir::Reduce>(number) != nullptr ||
        tasks.computes<ir::Scan>(number) != nullptr ||
        tasks.computes<ir::Argsort>(number) != nullptr ||
        tasks.tasks[number].kind == Task::Kind::scatter) {
      reject(number, "a {} cannot be inlined", name_of(tasks.node_of(number).operation));
    }
  }
}

// Checks that each link yields the left operand of the product after it.
void check_chain(const TaskGraph& tasks, const Group& group) {
  for (std::size_t number = 0; number < group.links.size(); ++number) {
    const GroupPart& link = group.links[number];
    const GroupPart& next =
        number + 1 < group.links.size() ? group.links[number + 1] : group.parts.front();
    expect(!link.products.empty() && !next.products.empty(), "each link of a chain has a product");
    const int product = next.products.front();
    const std::vector<int> writers = tasks.operand_writers(product, Side::left);
    const auto is_in_link = [&](int task) {
      return std::ranges::find(link.members, task, &Member::task) != link.members.end();
    };
    if (std::ranges::none_of(writers, is_in_link)) {
      reject(product, "it follows link {}, which does not compute its left operand", number);
    }
  }
}

void check_bundle(const TaskGraph& tasks, const Group& group) {
  if (!group.is_bundle()) {
    return;
  }
  std::map<int, const GroupPart*> part_of;
  for (const GroupPart& part : group.parts) {
    for (const Member& member : part.members) {
      part_of[member.task] = &part;
    }
  }
  for (const auto& [number, part] : part_of) {
    const Task& task = tasks.tasks[number];
    std::vector<int> needed = task.reads;
    for (const int earlier : task.after) {
      if (!tasks.stands_for_piece(number, earlier)) {
        needed.push_back(earlier);
      }
    }
    for (const int earlier : needed) {
      if (const auto other = part_of.find(earlier);
          other != part_of.end() && other->second != part) {
        reject(number, "it depends on t{}, which is in another part of its loop kernel", earlier);
      }
    }
  }
}

}  // namespace

void verify(const Partition& partition) {
  const TaskGraph& tasks = partition.tasks;
  expect(partition.readers.size() == tasks.tasks.size(), "each task has a list of readers");
  const std::vector<int> step_of = steps_of_tasks(partition);
  for (int task = 0; task < std::ssize(tasks.tasks); ++task) {
    check_work(tasks, task);
    check_reads(partition, task);
    check_order(tasks, task, step_of);
  }
  for (const auto& step : partition.steps) {
    if (const auto* group = std::get_if<Group>(&step)) {
      check_links_and_inlined(partition, *group, step_of);
      check_chain(tasks, *group);
      check_bundle(tasks, *group);
    }
  }
}

}  // namespace rabbet::fusion
