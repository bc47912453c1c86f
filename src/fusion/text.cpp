#include "fusion/text.h"

#include <fmt/core.h>

#include <map>
#include <span>
#include <sstream>

#include "ir/size_text.h"
#include "ir/text.h"
#include "ir/text/lexer.h"

namespace rabbet::fusion {
namespace {

using ir::size_text;

template <class Items, class ItemText>
std::string joined(const Items& items, ItemText text_of) {
  std::string text;
  for (const auto& item : items) {
    text += (text.empty() ? "" : ", ") + text_of(item);
  }
  return text;
}

std::string task_name(int task) {
  return fmt::format("t{}", task);
}

std::string buffer_name(int buffer) {
  return fmt::format("b{}", buffer);
}

// Prints a list such as " reads=[t1, t2]", or nothing if it is empty.
std::string task_list(const char* label, const std::vector<int>& tasks) {
  return tasks.empty() ? "" : fmt::format(" {}=[{}]", label, joined(tasks, task_name));
}

// Contiguous strides and an offset of 0 are left out.
std::string layout_text(const ir::Layout& layout) {
  std::string text = size_text(layout.shape);
  if (!ir::same_places(layout, {layout.shape, contiguous_strides(layout.shape), layout.offset})) {
    text += " strides=" + size_text(layout.strides);
  }
  return layout.offset != 0 ? text + " offset=" + size_text(layout.offset) : text;
}

std::string placement_text(const Placement& placement) {
  return buffer_name(placement.buffer) + layout_text(placement.layout);
}

std::string copy_note(const std::string& reason) {
  return reason.empty() ? "" : "  # a copy: " + reason;
}

std::string outputs_text(const std::vector<Placement>& outputs) {
  return outputs.empty() ? "" : "output " + joined(outputs, placement_text) + "\n";
}

std::string_view name_of(Buffer::Kind kind) {
  switch (kind) {
    case Buffer::Kind::input:
      return "input";
    case Buffer::Kind::allocation:
      return "allocation";
    case Buffer::Kind::scratch:
      return "scratch";
    case Buffer::Kind::call_result:
      break;
  }
  return "call_result";
}

std::string buffers_text(const std::vector<Buffer>& buffers,
                         const std::vector<std::string>& names) {
  std::string text;
  for (std::size_t number = 0; number < buffers.size(); ++number) {
    const Buffer& buffer = buffers[number];
    text += fmt::format("b{} = {} {} : {}{}", number, name_of(buffer.kind), names[buffer.value],
                        name_of(buffer.dtype), layout_text(buffer.layout));
    text += buffer.alignment != 16 ? fmt::format(" alignment={}", buffer.alignment) : "";
    text += buffer.on_host ? " on_host\n" : "\n";
  }
  return text;
}

std::string call_text(const ir::Node& node, const std::vector<Placement>& operands) {
  return fmt::format("call {}({})", ir::quoted(node.as<ir::Call>()->name),
                     joined(operands, placement_text));
}

std::string task_text(const TaskGraph& tasks, int number, const std::vector<std::string>& names) {
  const Task& task = tasks.tasks[number];
  const ir::Node& node = tasks.node_of(number);
  std::string text = task_name(number) + " = ";
  if (task.kind == Task::Kind::call) {
    text += call_text(node, task.operands);
  } else {
    text += task.kind == Task::Kind::copy ? "copy" : ir::name_of(node.operation);
    text += task.operands.empty() ? "" : "(" + joined(task.operands, placement_text) + ")";
    text += fmt::format(" {} -> {}", names[task.value], placement_text(task.placement));
    text += task.must_store ? " must_store" : "";
  }
  return text + task_list("reads", task.reads) + task_list("after", task.after) + "\n";
}

std::string part_text(const char* label, const GroupPart& part) {
  std::string text =
      fmt::format("  {} {}", label, size_text(Shape{part.batch, part.rows, part.columns}));
  if (const auto& reduced = part.reduced) {
    const ir::Index variable = ir::Index::variable(
        reduced->variable, reduced->variable == ir::row_variable ? part.rows : part.columns);
    text += " reduces over " + ir::index_text(variable / reduced->inner % reduced->extent);
    text += reduced->block > 0 ? fmt::format(" block={}", reduced->block) : "";
  }
  text += "\n";
  for (const Member& member : part.members) {
    text += fmt::format("    t{} at [{}]{}\n", member.task, joined(member.at, ir::index_text),
                        member.per_group         ? " per_group"
                        : member.summed_rows > 0 ? " column_sums"
                                                 : "");
  }
  return text;
}

std::string group_text(const Group& group) {
  std::string text =
      "group" + task_list("inlined", group.inlined) + task_list("borrowed", group.borrowed) + "\n";
  for (const GroupPart& link : group.links) {
    text += part_text("link", link);
  }
  for (const GroupPart& part : group.parts) {
    text += part_text("part", part);
  }
  for (const OperandLoop& over_operand : group.operand_loops) {
    text += part_text("operand loop", over_operand.loop);
  }
  return text;
}

std::string region_text(const Region& region, std::size_t number) {
  const auto alignment_text = [](int alignment) { return std::to_string(alignment); };
  const auto overwrite_text = [](const Overwrite& overwrite) {
    return fmt::format("output {} over in{}", overwrite.output, overwrite.input);
  };
  std::string text = fmt::format("\nregion {} output_alignments=[{}]", number,
                                 joined(region.output_alignments, alignment_text));
  if (!region.overwrites.empty()) {
    text += fmt::format(" overwrites=[{}]", joined(region.overwrites, overwrite_text));
  }
  text += region.is_bundle ? " bundle\n" : "\n";
  std::istringstream lines(ir::to_text(region.graph));
  for (std::string line; std::getline(lines, line);) {
    text += "  " + line + "\n";
  }
  return text;
}

}  // namespace

std::string to_text(const Partition& partition) {
  const TaskGraph& tasks = partition.tasks;
  const std::vector<std::string> names = ir::value_names(*tasks.graph);
  std::string text = buffers_text(tasks.buffers, names) + "\n";
  for (int task = 0; task < std::ssize(tasks.tasks); ++task) {
    text += task_text(tasks, task, names);
  }
  text += "\n";
  for (const auto& step : partition.steps) {
    const auto* group = std::get_if<Group>(&step);
    text += group != nullptr ? group_text(*group) : fmt::format("call t{}\n", std::get<int>(step));
  }
  for (const WriteBack& write_back : tasks.write_backs) {
    text += fmt::format("write_back {} -> {}{}\n", placement_text(write_back.from),
                        placement_text(write_back.to), copy_note(write_back.reason));
  }
  return text + outputs_text(tasks.outputs);
}

std::string to_text(const Schedule& schedule, const ir::Graph& graph) {
  std::string text = buffers_text(schedule.buffers, ir::value_names(graph)) + "\n";
  std::string regions;
  std::map<std::pair<std::string, std::vector<int>>, std::size_t> numbers;
  for (const auto& step : schedule.steps) {
    if (const auto* call = std::get_if<CallStep>(&step)) {
      text += fmt::format("{} -> ({})\n", call_text(graph.node(call->node), call->operands),
                          joined(call->results, buffer_name));
      continue;
    }
    const auto& [region, bindings, copy_reason] = std::get<RegionStep>(step);
    const auto [entry, is_new] = numbers.try_emplace(
        {ir::to_text(region.graph, ir::TextMode::key), region.output_alignments}, numbers.size());
    regions += is_new ? region_text(region, entry->second) : "";
    const std::size_t inputs = region.graph.inputs().size();
    text += fmt::format("run region {}({}) -> ({}){}\n", entry->second,
                        joined(std::span(bindings).first(inputs), placement_text),
                        joined(std::span(bindings).subspan(inputs), placement_text),
                        copy_note(copy_reason));
  }
  return text + outputs_text(schedule.outputs) + regions;
}

}  // namespace rabbet::fusion
