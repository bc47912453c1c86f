#include "fusion/place_member.h"

#include <algorithm>

#include "ir/index_growth.h"
#include "support/fail.h"

namespace rabbet::fusion {
namespace {

// The value whose elements a task goes over.
ir::ValueId walked_value(const TaskGraph& tasks, int task) {
  if (tasks.tasks[task].kind == Task::Kind::scatter) {
    return tasks.node_of(task).operands[1];
  }
  return tasks.computes<ir::Reduce>(task) != nullptr ? tasks.node_of(task).operands[0]
                                                     : tasks.tasks[task].value;
}

// The axes that make up the groups of a reduction, a scan or a sort.
struct GroupedAxes {
  std::string_view operation;
  std::vector<int> axes;  // ascending
  std::int64_t block;
  bool in_order;  // the kernel must meet a group's elements in the order of the one axis
};

std::optional<GroupedAxes> grouped_axes(const TaskGraph& tasks, int task) {
  if (const auto* reduce = tasks.computes<ir::Reduce>(task)) {
    return GroupedAxes{name_of(reduce->kind), reduce->axes, reduce->block, reduce->block > 0};
  }
  if (const auto* scan = tasks.computes<ir::Scan>(task)) {
    return GroupedAxes{name_of(scan->kind), {scan->axis}, scan->block, true};
  }
  if (const auto* sort = tasks.computes<ir::Argsort>(task)) {
    return GroupedAxes{"argsort", {sort->axis}, 0, true};
  }
  return std::nullopt;
}

ir::Coordinates reshaped(const ir::Coordinates& at, const Shape& from, const Shape& to) {
  return ir::operand_coordinates({ir::Reshape{from}}, to, at);
}

// Whether a node's result has one element for each element of this operand.
bool keeps_elements_of(const ir::Node& node, std::size_t operand) {
  return node.as<ir::Map>() != nullptr || node.as<ir::Store>() != nullptr || ordered_axis(node) ||
         is_rearrangement(node) || (node.as<ir::Gather>() != nullptr && operand > 0);
}

// Follows the known values forwards to one that is computed from them.
class Tracer {
 public:
  // How well a proposed placement matches the part's space, best first.
  enum class Fit { exact, guessed, per_group, none };

  struct Trace {
    Fit fit = Fit::none;
    ir::Coordinates at;
    // The nearest value on the way that has one element for each point. Past a slice or a
    // broadcast, a value of that size again is guessed to lie in the same order.
    std::optional<std::pair<Shape, ir::Coordinates>> last_full;
  };

  Tracer(const TaskGraph& tasks, const GroupPart& part) : tasks_(tasks), graph_(*tasks.graph) {
    for (auto& [value, at] : known_values(tasks, part)) {
      traces_[value] = {Fit::exact, at, {{graph_.shape(value), at}}};
    }
    std::optional<std::pair<Shape, ir::Coordinates>> reduced;
    for (const Member& member : part.members) {
      if (tasks.computes<ir::Reduce>(member.task) != nullptr && member.per_group) {
        reduced = {graph_.shape(walked_value(tasks, member.task)), member.at};
      }
      if (member.per_group && tasks.tasks[member.task].kind == Task::Kind::compute) {
        traces_[tasks.tasks[member.task].value] = {Fit::per_group,
                                                   result_coordinates(tasks, member), reduced};
      }
    }
  }

  const Trace& trace(ir::ValueId value, bool look_inside = false) {
    if (const auto known = traces_.find(value); known != traces_.end()) {
      return known->second;
    }
    Trace result = look_inside || !tasks_.is_provided(value) ? derive(value) : Trace{};
    return traces_[value] = std::move(result);
  }

 private:
  Trace derive(ir::ValueId value) {
    const ir::Node& node = graph_.producer(value);
    const Shape& shape = graph_.shape(value);
    Trace best;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Trace& candidate = trace(node.operands[i]);
      const Fit fit = keeps_elements_of(node, i) ? candidate.fit : Fit::none;
      if (fit < best.fit || (!best.last_full && candidate.last_full)) {
        best = candidate;
        best.fit = fit;
      }
    }
    if (best.fit != Fit::none && node.as_view<ir::Reshape>() != nullptr) {
      best.at = reshaped(best.at, graph_.shape(node.operands[0]), shape);
    } else if (best.fit != Fit::none && node.as_view<ir::Permute>() != nullptr) {
      const ir::Permute inverse{ir::inverse_permutation(node.as_view<ir::Permute>()->axes)};
      best.at = ir::operand_coordinates({inverse}, shape, best.at);
    }
    if (best.fit == Fit::none && best.last_full &&
        element_count(best.last_full->first) == element_count(shape)) {
      best.fit = Fit::guessed;
      best.at = reshaped(best.last_full->second, best.last_full->first, shape);
    }
    if (best.fit <= Fit::guessed) {
      best.last_full = {shape, best.at};
    }
    return best;
  }

  const TaskGraph& tasks_;
  const ir::Graph& graph_;
  std::map<ir::ValueId, Trace> traces_;
};

// The reduced axes must be one digit of one variable: then the other axes do not change with it.
Refusable<ReducedDigit> find_reduced_digit(const GroupedAxes& reduce, const Shape& shape,
                                           const ir::Coordinates& at, const GroupPart& part) {
  const Refused scattered =
      refuse("{} over axes that are not neighbours in the kernel's order", reduce.operation);
  std::optional<ir::Digit> lowest;
  Size extent = 1;
  ir::Coordinates kept = at;
  for (const int axis : reduce.axes) {
    extent = extent * shape[axis];
    kept[axis] = {};
    for (const ir::Term& term : at[axis].terms()) {
      if (!term.digit.nested && (!lowest || term.digit.divisor < lowest->divisor)) {
        lowest = term.digit;
      }
    }
  }
  if (extent == 1 && part.products.empty()) {
    return ReducedDigit{ir::column_variable, 1, 1};
  }
  if (!lowest || !divides(lowest->divisor * extent, lowest->range)) {
    return scattered;
  }
  const Size end = lowest->divisor * extent;
  const ir::Index variable = ir::Index::variable(lowest->variable, lowest->range);
  const ir::Index without_digit = variable / end * end + variable % lowest->divisor;
  for (const ir::Index& index : kept) {
    if (index.substitute(lowest->variable, without_digit) != index) {
      return scattered;
    }
  }
  if (reduce.in_order && at[reduce.axes[0]] != variable / lowest->divisor % extent) {
    return scattered;
  }
  if (!part.products.empty() &&
      (lowest->variable == ir::batch_variable || lowest->divisor != 1 ||
       (reduce.block > 0 && extent != lowest->range && !divides(reduce.block, extent)))) {
    return refuse("{} over elements that are not consecutive rows or columns of the product",
                  reduce.operation);
  }
  return ReducedDigit{lowest->variable, lowest->divisor, extent, reduce.block};
}

std::optional<Refused> check_sort(const TaskGraph& tasks, const GroupPart& part,
                                  const ReducedDigit& digit) {
  if (digit.inner != 1) {
    return refuse("argsort along an axis that is not the kernel's last");
  }
  if (std::ranges::any_of(part.members, [&](const Member& member) {
        return tasks.computes<ir::Argsort>(member.task) != nullptr;
      })) {
    return refuse("the kernel sorts already");
  }
  return std::nullopt;
}

// Whether the task, which reduces over `digit`, can give column sums across the part's groups.
bool crosses_groups(const TaskGraph& tasks, const GroupPart& part, int task,
                    const ReducedDigit& digit) {
  const auto allows = [&](const Member& member) {
    return !ordered_axis(tasks.node_of(member.task)) &&
           (member.summed_rows == 0 || member.summed_rows == digit.block);
  };
  return tasks.sums_row_blocks(task) && part.products.empty() && !digit.inner.varies() &&
         digit.inner > 1 && digit.inner <= ir::longest_summed_row &&
         part.reduced == ReducedDigit{ir::column_variable, 1, digit.inner} &&
         digit.inner * digit.extent == part.columns && std::ranges::all_of(part.members, allows);
}

std::optional<Refused> add_member(const TaskGraph& tasks, GroupPart& part, Member member) {
  if (const std::optional<GroupedAxes> reduce = grouped_axes(tasks, member.task)) {
    const bool reduces = tasks.computes<ir::Reduce>(member.task) != nullptr;
    if (!reduces && !part.products.empty()) {
      return refuse("{} runs only in loop kernels", reduce->operation);
    }
    if (!reduces && member.per_group) {
      return refuse("it does not go over the same elements");
    }
    const Shape& shape = tasks.graph->shape(walked_value(tasks, member.task));
    const Refusable<ReducedDigit> digit = find_reduced_digit(*reduce, shape, member.at, part);
    if (!digit) {
      return digit.refusal();
    }
    if (crosses_groups(tasks, part, member.task, *digit)) {
      member.summed_rows = digit->block;
      part.members.push_back(std::move(member));
      return std::nullopt;
    }
    if (!reduces && std::ranges::any_of(part.members, &Member::summed_rows)) {
      return refuse("{} beside column sums", reduce->operation);
    }
    if (part.reduced && *part.reduced != *digit) {
      return refuse("{} over groups of {} beside a reduction over other groups, of {}",
                    reduce->operation, ir::outline_of(digit->extent),
                    ir::outline_of(part.reduced->extent));
    }
    if (tasks.computes<ir::Argsort>(member.task) != nullptr) {
      if (auto refusal = check_sort(tasks, part, *digit)) {
        return refusal;
      }
    }
    part.reduced = *digit;
    member.per_group = reduces;
  }
  part.members.push_back(std::move(member));
  return std::nullopt;
}

// The order in which a loop goes over the task's axes, outermost first: that of memory, with any
// reduced axes moved together. A sorted axis comes last.
std::vector<int> walking_order(const TaskGraph& tasks, int task) {
  const auto* reduce = tasks.computes<ir::Reduce>(task);
  const ir::ValueId value = walked_value(tasks, task);
  const bool walks_placement = reduce == nullptr && tasks.tasks[task].kind != Task::Kind::scatter;
  const auto& provider = tasks.providers[value];
  const ir::Layout& read = provider ? provider->placement.layout : tasks.natural_layouts[value];
  const ir::Layout& layout = walks_placement ? tasks.tasks[task].placement.layout : read;
  std::vector<int> axes = ir::axes_by_stride(layout.strides);
  if (tasks.tasks[task].kind == Task::Kind::scatter) {
    std::sort(axes.begin(), axes.end());  // of two elements with one destination, the later wins
    return axes;
  }
  std::stable_partition(axes.begin(), axes.end(), [&](int axis) {
    return layout.shape[axis] == 1 || layout.strides[axis] == 0;
  });
  if (const auto* sort = tasks.computes<ir::Argsort>(task)) {
    std::stable_partition(axes.begin(), axes.end(), [&](int axis) { return axis != sort->axis; });
  }
  if (reduce != nullptr) {
    const auto is_kept = [&](int axis) {
      return !std::binary_search(reduce->axes.begin(), reduce->axes.end(), axis);
    };
    const auto inner_kept = std::find_if_not(axes.rbegin(), axes.rend(), is_kept).base();
    std::stable_partition(axes.begin(), inner_kept, is_kept);
  }
  return axes;
}

void walk_back(const TaskGraph& tasks, ir::ValueId value, const ir::Coordinates& at,
               bool look_inside, KnownValues& known) {
  const bool is_new = known.emplace(value, at).second;
  const ir::Node& node = tasks.graph->producer(value);
  if (!look_inside && (!is_new || tasks.is_provided(value))) {
    return;
  }
  if (node.as<ir::Map>() != nullptr || node.as<ir::Store>() != nullptr || ordered_axis(node)) {
    for (const ir::ValueId operand : node.operands) {
      walk_back(tasks, operand, at, false, known);
    }
  } else if (is_rearrangement(node)) {
    const ir::ValueId operand = node.operands[0];
    walk_back(tasks, operand,
              ir::operand_coordinates(*node.as<ir::View>(), tasks.graph->shape(operand), at), false,
              known);
  }
}

// Whether the task takes only statistics from the part's product, and elements from another. It is
// better off in the other's kernel, which need not store them.
bool follows_another_product(const TaskGraph& tasks, const GroupPart& part, int task) {
  bool reads_another = false;
  for (const int read : tasks.tasks[task].reads) {
    const auto member = std::ranges::find(part.members, read, &Member::task);
    if (member == part.members.end()) {
      reads_another = reads_another || tasks.computes<ir::Contract>(read) != nullptr;
    } else if (!member->per_group) {
      return false;
    }
  }
  return reads_another && !part.products.empty();
}

}  // namespace

GroupPart seed_part(const TaskGraph& tasks, int task) {
  const Shape& shape = tasks.graph->shape(walked_value(tasks, task));
  if (tasks.computes<ir::Contract>(task) != nullptr) {
    const ir::Coordinates at{ir::Index::variable(ir::batch_variable, shape[0]),
                             ir::Index::variable(ir::row_variable, shape[1]),
                             ir::Index::variable(ir::column_variable, shape[2])};
    return {shape[0], shape[1], shape[2], {task}, {{task, at}}};
  }
  GroupPart part{1, 1, element_count(shape)};
  const std::vector<int> axes = walking_order(tasks, task);
  Shape ordered;
  for (const int axis : axes) {
    ordered.push_back(shape[axis]);
  }
  const ir::Coordinates digits =
      ir::unflatten(ir::Index::variable(ir::column_variable, part.columns), ordered);
  const auto refusal =
      add_member(tasks, part, {task, ir::operand_coordinates({ir::Permute{axes}}, shape, digits)});
  expect(!refusal, "a task fits a kernel of its own");
  return part;
}

KnownValues known_values(const TaskGraph& tasks, const GroupPart& part) {
  KnownValues known;
  for (const Member& member : part.members) {
    const bool reduces = tasks.computes<ir::Reduce>(member.task) != nullptr;
    if (reduces || !member.per_group) {
      const bool is_own = !reduces && tasks.tasks[member.task].kind == Task::Kind::compute;
      walk_back(tasks, walked_value(tasks, member.task), member.at, is_own, known);
    }
  }
  return known;
}

std::optional<Refused> place_member(const TaskGraph& tasks, GroupPart& part, int task) {
  const bool reduces = tasks.computes<ir::Reduce>(task) != nullptr;
  const Task::Kind kind = tasks.tasks[task].kind;
  Tracer tracer(tasks, part);
  const Tracer::Trace& trace =
      tracer.trace(walked_value(tasks, task), kind == Task::Kind::compute && !reduces);
  const bool per_group = trace.fit == Tracer::Fit::per_group;
  if (trace.fit == Tracer::Fit::none && reduces) {
    // The task shares no value with the part, but may reduce the same groups of another tensor.
    const Shape& shape = tasks.graph->shape(walked_value(tasks, task));
    for (const Member& member : part.members) {
      if (tasks.computes<ir::Reduce>(member.task) != nullptr &&
          tasks.graph->shape(walked_value(tasks, member.task)) == shape) {
        return add_member(tasks, part, {task, member.at});
      }
    }
  }
  if (trace.fit == Tracer::Fit::none || (per_group && (reduces || kind == Task::Kind::scatter))) {
    return refuse("it does not go over the same elements");
  }
  if (!per_group && follows_another_product(tasks, part, task)) {
    return refuse("it goes over the elements of another product");
  }
  if (ir::index_length(trace.at) > longest_fused_index) {
    return refuse("the chain of views before it is too long for one index");
  }
  return add_member(tasks, part, {task, trace.at, per_group});
}

}  // namespace rabbet::fusion
