#include "fusion/tasks.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/own_memory.h"
#include "ir/products.h"

namespace rabbet::fusion {
namespace {

void sort_unique(std::vector<int>& numbers) {
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

ir::Layout dense_layout(const Shape& shape, const Strides& ordered_like) {
  ir::Layout layout{shape, Strides(shape.size()), 0};
  const std::vector<int> axes = ir::axes_by_stride(ordered_like);
  Size stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    layout.strides[*axis] = stride;
    stride = stride * shape[*axis];
  }
  return layout;
}

bool is_broadcast(const ir::Layout& layout) {
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] == 0) {
      return true;
    }
  }
  return false;
}

ir::Layout natural_layout(const ir::Graph& graph, ir::ValueId value,
                          const std::vector<ir::Layout>& earlier) {
  const ir::Node& node = graph.producer(value);
  const Shape& shape = graph.shape(value);
  if (std::optional<ir::Layout> own = ir::own_layout(graph, value)) {
    return *std::move(own);
  }
  if (const auto* view = node.as<ir::View>()) {
    if (auto viewed = ir::apply_view(earlier[node.operands[0]], *view)) {
      return *viewed;
    }
  } else if (node.as<ir::Contract>() == nullptr && node.as<ir::Gather>() == nullptr &&
             node.as<ir::Windows>() == nullptr) {
    for (const ir::ValueId operand : node.operands) {
      if (earlier[operand].shape.size() == shape.size() && !is_broadcast(earlier[operand])) {
        return dense_layout(shape, earlier[operand].strides);
      }
    }
  }
  return ir::contiguous_layout(shape);
}

}  // namespace

bool is_rearrangement(const ir::Node& node) {
  return node.as_view<ir::Reshape>() != nullptr || node.as_view<ir::Permute>() != nullptr;
}

std::optional<int> ordered_axis(const ir::Node& node) {
  if (const auto* scan = node.as<ir::Scan>()) {
    return scan->axis;
  }
  const auto* sort = node.as<ir::Argsort>();
  return sort != nullptr ? std::optional(sort->axis) : std::nullopt;
}

std::vector<ir::Layout> natural_layouts(const ir::Graph& graph) {
  std::vector<ir::Layout> layouts;
  layouts.reserve(graph.value_count());
  for (ir::ValueId value = 0; value < graph.value_count(); ++value) {
    layouts.push_back(natural_layout(graph, value, layouts));
  }
  return layouts;
}

bool TaskGraph::sums_row_blocks(int task) const {
  const auto* reduce = computes<ir::Reduce>(task);
  if (reduce == nullptr || reduce->kind != ReduceKind::sum || reduce->block == 0) {
    return false;
  }
  const auto& [dtype, shape] = graph->type(tasks[task].value);
  return shape.size() == 2 && reduce->axes.front() == 0 && is_float(dtype) &&
         dtype == compute_type(dtype);
}

std::vector<ir::ValueId> TaskGraph::evaluated_by(int task) const {
  const ir::Node& node = node_of(task);
  switch (tasks[task].kind) {
    case Task::Kind::compute:
      return node.as<ir::Contract>() != nullptr
                 ? ir::scales_of(node, tasks[task].value - node.results.front())
                 : node.operands;
    case Task::Kind::copy:
      return {tasks[task].value};
    case Task::Kind::scatter:
      return {node.operands.begin() + 1, node.operands.end()};
    case Task::Kind::call:
      break;
  }
  return {};
}

ir::ValueId TaskGraph::operand_value(int product, Side side) const {
  const ir::Node& node = node_of(product);
  return node.operands[side == Side::left ? 0 : 1 + tasks[product].value - node.results.front()];
}

const Placement& TaskGraph::operand_placement(int product, Side side) const {
  return tasks[product].operands[side == Side::left ? 0 : 1];
}

std::vector<int> TaskGraph::operand_writers(int product, Side side) const {
  std::vector<int> writers;
  for (const int task : tasks[product].reads) {
    if (tasks[task].kind != Task::Kind::call &&
        tasks[task].placement.buffer == operand_placement(product, side).buffer) {
      writers.push_back(task);
    }
  }
  return writers;
}

int TaskGraph::add_scratch(ir::ValueId value, const ir::Layout& layout) {
  buffers.push_back({Buffer::Kind::scratch, value, graph->dtype(value), layout});
  return static_cast<int>(buffers.size()) - 1;
}

int TaskGraph::add_compute_task(ir::ValueId value, const Placement& placement) {
  const int task = static_cast<int>(tasks.size());
  tasks.push_back({Task::Kind::compute, graph->producer_id(value), value, placement});
  providers[value] = Provider{placement, {task}, task};
  return task;
}

void TaskGraph::link() {
  const int count = static_cast<int>(tasks.size());
  std::vector<int> last_visitor(graph->value_count(), -1);
  std::map<int, std::vector<int>> writers_of_input;
  for (int task = 0; task < count; ++task) {
    Task& current = tasks[task];
    for (std::vector<ir::ValueId> pending = evaluated_by(task); !pending.empty();) {
      const ir::ValueId value = pending.back();
      pending.pop_back();
      if (std::exchange(last_visitor[value], task) == task) {
        continue;
      }
      if (is_provided(value)) {
        current.sources.push_back(value);
      } else {
        const std::vector<ir::ValueId>& operands = graph->producer(value).operands;
        pending.insert(pending.end(), operands.begin(), operands.end());
      }
    }
    sort_unique(current.sources);
    for (const ir::ValueId source : current.sources) {
      const std::vector<int>& writers = providers[source]->tasks;
      current.reads.insert(current.reads.end(), writers.begin(), writers.end());
    }
    sort_unique(current.reads);
    if (current.kind != Task::Kind::call &&
        buffers[current.placement.buffer].kind == Buffer::Kind::input) {
      writers_of_input[current.placement.buffer].push_back(task);
    }
  }
  for (int task = 0; task < count && !writers_of_input.empty(); ++task) {
    for (const ir::ValueId source : tasks[task].sources) {
      const auto writers = writers_of_input.find(providers[source]->placement.buffer);
      if (writers == writers_of_input.end() || !providers[source]->tasks.empty()) {
        continue;
      }
      for (const int writer : writers->second) {
        if (writer != task) {
          tasks[writer].after.push_back(task);
        }
      }
    }
  }
}

bool TaskGraph::stands_for_piece(int task, int earlier) const {
  const Task& last = tasks[task];
  return (last.kind == Task::Kind::compute || last.kind == Task::Kind::copy) &&
         tasks[earlier].kind != Task::Kind::call &&
         tasks[earlier].placement.buffer == last.placement.buffer &&
         buffers[last.placement.buffer].kind != Buffer::Kind::input;
}

bool TaskGraph::overwrites_source(int task, int earlier) const {
  const Task& writer = tasks[task];
  const Size& offset = writer.placement.layout.offset;
  return (writer.kind == Task::Kind::compute || writer.kind == Task::Kind::copy) &&
         tasks[earlier].kind != Task::Kind::call &&
         tasks[earlier].placement.buffer != writer.placement.buffer &&
         buffers[writer.placement.buffer].kind == Buffer::Kind::input && !offset.varies() &&
         offset == 0;
}

int TaskGraph::alignment_of(const Placement& placement) const {
  const Buffer& buffer = buffers[placement.buffer];
  const std::int64_t bits =
      (placement.layout.offset * byte_size(buffer.dtype) % buffer.alignment).value() |
      buffer.alignment;
  return static_cast<int>(bits & -bits);
}

}  // namespace rabbet::fusion
