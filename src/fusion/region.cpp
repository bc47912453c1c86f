#include "fusion/region.h"

#include <algorithm>
#include <map>
#include <set>

#include "fusion/bundle_loops.h"
#include "fusion/lower_group.h"
#include "fusion/move_loops.h"
#include "fusion/partition.h"
#include "ir/own_memory.h"
#include "ir/products.h"
#include "ir/segments.h"
#include "ir/view_chain.h"
#include "support/contains.h"
#include "support/interrupt.h"

namespace rabbet::fusion {
namespace {

// Copies a group's nodes into a graph of their own.
class RegionExtractor {
 public:
  explicit RegionExtractor(const TaskGraph& tasks) : tasks_(tasks), graph_(*tasks.graph) {}

  RegionStep extract(const Group& group, const std::vector<std::vector<int>>& readers) && {
    members_ = group.computed_tasks();
    shares_operands_ = group.has_recomputed_weights;
    for (const OperandLoop& loop : group.operand_loops) {
      summed_operands_.insert(tasks_.operand_value(group.parts[loop.part].products[0], loop.side));
    }
    std::ranges::sort(members_);
    for (const GroupPart& link : group.links) {
      copy_products(link.products);
    }
    copy_products(group.products());
    for (const int member : group.final_tasks()) {
      const Task& task = tasks_.tasks[member];
      if (task.kind == Task::Kind::scatter) {
        copy_scatter(task);
      } else if (is_stored(tasks_, member, members_, readers)) {
        if (overwrites_source_of_member(member) ||
            ((group.has_product() || reduces(group)) && updates_input(member))) {
          overwriting_outputs_[task.placement.buffer].push_back(output_count());
        }
        add_output(copy(task.value), task.placement, graph_.node(task.node).origin);
      }
    }
    note_overwrites();
    step_.region.is_bundle = group.is_bundle();
    step_.copy_reason = copy_reason(tasks_, group);
    return finish();
  }

  RegionStep extract(const WriteBack& write_back) && {
    add_output(add_input(write_back.from), write_back.to, ir::no_origin);
    step_.copy_reason = write_back.reason;
    return finish();
  }

 private:
  ir::Graph& region() { return step_.region.graph; }

  RegionStep finish() {
    step_.bindings.insert(step_.bindings.end(), output_placements_.begin(),
                          output_placements_.end());
    return std::move(step_);
  }

  // Gives unit axes a standard stride: theirs mean nothing, and would only make equal regions look
  // different.
  static Strides telling_strides(const ir::Layout& layout) {
    Strides strides = layout.strides;
    Size inner = 1;
    for (std::size_t axis = strides.size(); axis-- > 0;) {
      strides[axis] = layout.shape[axis] == 1 ? inner : strides[axis];
      inner = strides[axis] * layout.shape[axis];
    }
    return strides;
  }

  ir::ValueId add_input(const Placement& placement) {
    const Buffer& buffer = tasks_.buffers[placement.buffer];
    const ir::HostTensor tensor{
        {buffer.dtype, placement.layout.shape}, telling_strides(placement.layout), buffer.on_host};
    const std::string name = fmt::format("in{}", step_.bindings.size());
    step_.bindings.push_back(placement);
    return region().add_value(ir::Input{name, tensor, tasks_.alignment_of(placement)}, {});
  }

  void add_output(ir::ValueId value, const Placement& placement, int origin) {
    region().outputs.push_back(
        region().add_value(ir::Store{telling_strides(placement.layout)}, {value}, origin));
    step_.region.output_alignments.push_back(tasks_.alignment_of(placement));
    output_placements_.push_back(placement);
  }

  bool has_member(const std::vector<int>& tasks) const {
    return std::ranges::any_of(
        tasks, [&](int task) { return std::ranges::binary_search(members_, task); });
  }

  int output_count() const { return static_cast<int>(output_placements_.size()); }

  bool overwrites_source_of_member(int task) const {
    return std::ranges::any_of(tasks_.tasks[task].after, [&](int earlier) {
      return has_member({earlier}) && tasks_.overwrites_source(task, earlier);
    });
  }

  static bool reduces(const Group& group) { return group.parts.front().reduced.has_value(); }

  bool updates_input(int task) const {
    return tasks_.buffers[tasks_.tasks[task].placement.buffer].kind == Buffer::Kind::input;
  }

  void note_overwrites() {
    for (int input = 0; input < std::ssize(step_.bindings); ++input) {
      for (const int output : overwriting_outputs_[step_.bindings[input].buffer]) {
        step_.region.overwrites.push_back({output, input});
      }
    }
  }

  ir::ValueId copy_operand(int product, Side side) {
    const ir::ValueId operand = tasks_.operand_value(product, side);
    return has_member(tasks_.operand_writers(product, side)) || summed_operands_.contains(operand)
               ? copy(operand)
               : add_matrix(tasks_.operand_placement(product, side));
  }

  // A kernel loads a matrix once for two products only if it can see that they have the same.
  ir::ValueId add_matrix(const Placement& placement) {
    const ir::View transpose{ir::Permute{{0, 2, 1}}};
    for (const auto& [known, input] : matrices_) {
      if (known.buffer == placement.buffer && is_same_layout(known.layout, placement.layout)) {
        return input;
      }
      if (known.buffer == placement.buffer &&
          is_same_layout(*ir::apply_view(known.layout, transpose), placement.layout)) {
        return region().add_value(transpose, {input});
      }
    }
    const ir::ValueId input = add_input(placement);
    if (shares_operands_) {
      matrices_.emplace_back(placement, input);
    }
    return input;
  }

  static bool is_same_layout(const ir::Layout& a, const ir::Layout& b) {
    return a.shape == b.shape && ir::same_places(a, b);
  }

  void copy_products(const std::vector<int>& products) {
    for (auto first = products.begin(); first != products.end();) {
      const auto end = std::find_if_not(
          first, products.end(), [&](int task) { return tasks_.are_siblings(task, *first); });
      copy_siblings({first, end});
      first = end;
    }
  }

  void copy_siblings(const std::vector<int>& products) {
    const ir::Node& node = tasks_.node_of(products[0]);
    const ir::ValueId left = copy_operand(products[0], Side::left);
    std::vector<ir::Node> members;
    for (const int product : products) {
      ir::Node member = ir::member_of(node, tasks_.tasks[product].value - node.results.front());
      member.operands = {left, copy_operand(product, Side::right)};
      for (const ir::ValueId scales : tasks_.evaluated_by(product)) {
        member.operands.push_back(copy(scales));
      }
      members.push_back(std::move(member));
    }
    if (ir::is_segmented(node)) {
      members.front().operands.push_back(add_input(tasks_.tasks[products[0]].operands.back()));
    }
    const ir::Node joined = ir::join_members(members);
    const ir::NodeId id = region().add(joined.operation, joined.operands, node.origin);
    for (std::size_t i = 0; i < products.size(); ++i) {
      copies_[tasks_.tasks[products[i]].value] = region().node(id).results[i];
    }
  }

  void copy_scatter(const Task& task) {
    const ir::Node& node = graph_.node(task.node);
    std::vector<ir::ValueId> operands{add_input(task.placement)};
    for (auto operand = node.operands.begin() + 1; operand != node.operands.end(); ++operand) {
      operands.push_back(copy(*operand));
    }
    const ir::ValueId scattered = region().add_value(node.operation, operands, node.origin);
    region().updates.push_back({operands[0], scattered});
  }

  ir::ValueId copy(ir::ValueId value) {
    if (const auto known = copies_.find(value); known != copies_.end()) {
      return known->second;
    }
    const ir::Node& node = graph_.producer(value);
    if (tasks_.is_provided(value) && !has_member(tasks_.providers[value]->tasks)) {
      return copies_[value] = add_input(tasks_.providers[value]->placement);
    }
    std::vector<ir::ValueId> operands;
    for (const ir::ValueId operand : node.operands) {
      operands.push_back(copy(operand));
    }
    return copies_[value] = node.as<ir::Store>() != nullptr
                                ? operands[0]
                                : region().add_value(node.operation, operands, node.origin);
  }

  const TaskGraph& tasks_;
  const ir::Graph& graph_;
  std::vector<int> members_;                             // ascending
  std::map<int, std::vector<int>> overwriting_outputs_;  // by buffer
  std::map<ir::ValueId, ir::ValueId> copies_;
  std::set<ir::ValueId> summed_operands_;  // which share their input with a loop
  bool shares_operands_ = false;
  std::vector<std::pair<Placement, ir::ValueId>> matrices_;  // the operands that may be shared
  std::vector<Placement> output_placements_;
  RegionStep step_;
};

CallStep call_step(const TaskGraph& tasks, int task) {
  CallStep step{tasks.tasks[task].node, tasks.tasks[task].operands};
  for (const ir::ValueId result : tasks.node_of(task).results) {
    step.results.push_back(tasks.providers[result]->placement.buffer);
  }
  return step;
}

// Where memory is shared in ways that the graph does not show, nothing is written until the end.
PlacementRules placement_rules(const ir::Graph& graph, bool inputs_overlap) {
  std::set<ir::ValueId> aliased;
  for (const ir::Node& node : graph.nodes()) {
    if (const auto* call = node.as<ir::Call>(); call != nullptr && call->aliases) {
      for (const ir::ValueId operand : node.operands) {
        aliased.insert(ir::base_of(graph, operand));
      }
    }
  }
  PlacementRules rules;
  for (const ir::Update& update : graph.updates) {
    if (inputs_overlap) {
      rules.deferred_updates[update.input] = "an updated input shares memory with another input";
    } else if (aliased.contains(update.input)) {
      rules.deferred_updates[update.input] = "the host holds a view of an updated input";
    } else if (ir::is_on_host(graph, update.input)) {
      rules.deferred_updates[update.input] = "kernels take an input in the host's memory by value";
    }
  }
  return rules;
}

// Most tasks that were given a scratch buffer end up fused with all their readers.
void drop_unused_scratch(Schedule& schedule) {
  std::vector<int*> mentions;
  const auto mention_all = [&](std::vector<Placement>& placements) {
    for (Placement& placement : placements) {
      mentions.push_back(&placement.buffer);
    }
  };
  mention_all(schedule.outputs);
  for (auto& step : schedule.steps) {
    if (auto* call = std::get_if<CallStep>(&step)) {
      mention_all(call->operands);
      for (int& result : call->results) {
        mentions.push_back(&result);
      }
    } else {
      mention_all(std::get<RegionStep>(step).bindings);
    }
  }
  std::vector<bool> used(schedule.buffers.size());
  for (const int* buffer : mentions) {
    used[*buffer] = true;
  }
  std::vector<Buffer> kept;
  std::vector<int> new_number;
  for (Buffer& buffer : schedule.buffers) {
    const bool keep = buffer.kind != Buffer::Kind::scratch || used[new_number.size()];
    new_number.push_back(static_cast<int>(kept.size()));
    if (keep) {
      kept.push_back(std::move(buffer));
    }
  }
  schedule.buffers = std::move(kept);
  for (int* buffer : mentions) {
    *buffer = new_number[*buffer];
  }
}

}  // namespace

Schedule form_regions(const ir::Graph& graph, bool inputs_overlap,
                      const std::vector<ir::Form>& forms) {
  return extract_regions(partition_graph(graph, inputs_overlap, forms));
}

Partition partition_graph(const ir::Graph& graph, bool inputs_overlap,
                          const std::vector<ir::Form>& forms) {
  Partition cut = partition(graph, placement_rules(graph, inputs_overlap), {.forms = forms});
  if (contains(forms, ir::Form::loop_parts)) {
    move_loops(cut);
  }
  bundle_loops(cut, Bundling::worthwhile, forms);
  return cut;
}

Schedule extract_regions(const Partition& cut) {
  Schedule schedule{cut.tasks.buffers, {}, cut.tasks.outputs, cut.refusals};
  for (const auto& step : cut.steps) {
    check_interrupt();
    if (const auto* group = std::get_if<Group>(&step)) {
      schedule.steps.emplace_back(RegionExtractor(cut.tasks).extract(*group, cut.readers));
    } else {
      schedule.steps.emplace_back(call_step(cut.tasks, std::get<int>(step)));
    }
  }
  for (const WriteBack& write_back : cut.tasks.write_backs) {
    schedule.steps.emplace_back(RegionExtractor(cut.tasks).extract(write_back));
  }
  drop_unused_scratch(schedule);
  return schedule;
}

}  // namespace rabbet::fusion
