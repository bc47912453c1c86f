#include "driver/export/schedules.h"

#include <algorithm>

#include "driver/pipeline.h"
#include "ir/verify.h"
#include "support/contains.h"
#include "support/fail.h"
#include "support/log.h"

namespace rabbet::driver {
namespace {

using package::FormulaId;
using Op = package::Formula::Op;
using Kind = package::Buffer::Kind;

constexpr std::size_t most_schedules = 512;

void check_graph(const ExportedGraph& exported, const PackageInterface& interface) {
  const ir::Graph& graph = exported.graph.ir();
  ir::verify(graph);
  for (const ir::Node& node : graph.nodes()) {
    if (const auto* call = node.as<ir::Call>()) {
      const bool has_line = node.origin >= 0 && !graph.origins[node.origin].source.empty();
      fail("cannot export {}{}: it would need PyTorch, since {}", call->name,
           has_line ? fmt::format(" ({})", graph.origins[node.origin].source) : "", call->reason);
    }
  }
  if (exported.inputs.size() != graph.inputs().size() ||
      exported.variables.size() != graph.size_variables.size() ||
      interface.output_names.size() != graph.outputs.size()) {
    fail(
        "cannot export: the graph has {} inputs, {} size variables and {} outputs, but {}, {} and "
        "{} are described",
        graph.inputs().size(), graph.size_variables.size(), graph.outputs.size(),
        exported.inputs.size(), exported.variables.size(), interface.output_names.size());
  }
  if (!graph.updates.empty()) {
    fail("cannot export a graph that updates an input. Return the new value instead");
  }
}

bool can_fault(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr) {
    return node.as<ir::Gather>() != nullptr || node.as<ir::Scatter>() != nullptr;
  }
  const bool divides = map->op == MapOp::div || map->op == MapOp::rem;
  return map->op == MapOp::checked_index || (divides && !is_float(map->dtype));
}

// Writes one symbolic schedule with formulas in place of its sizes.
class ScheduleWriter {
 public:
  ScheduleWriter(const std::vector<std::string>& input_names, const PackageInterface& interface,
                 const SymbolicSchedule& symbolic, const package::TracedFormulas& traced,
                 const package::SizeSet& sizes, Draft& draft)
      : input_names_(input_names),
        interface_(interface),
        symbolic_(symbolic),
        traced_(traced),
        sizes_(sizes),
        draft_(draft),
        table_(draft.table) {}

  package::Schedule write(ExportedRegions& regions) && {
    const fusion::Schedule& schedule = symbolic_.whole_schedule();
    for (const fusion::Buffer& buffer : schedule.buffers) {
      add_buffer(buffer);
    }
    for (const fusion::Placement& output : schedule.outputs) {
      add_output(output, schedule.buffers[output.buffer]);
    }
    std::vector<int> numbers;  // in the package, of the schedule's distinct regions
    for (std::size_t position = 0; position < schedule.steps.size(); ++position) {
      const auto& step = std::get<fusion::RegionStep>(schedule.steps[position]);
      const int region = symbolic_.region_of_step()[position];
      if (region == std::ssize(numbers)) {
        numbers.push_back(regions.add(step.region, traced_, sizes_));
      }
      add_step(step, numbers[region]);
    }
    return std::move(result_);
  }

 private:
  FormulaId times(FormulaId a, FormulaId b) { return table_.combine(Op::multiply, a, b); }

  // How many elements lie between the first along this extent and the last.
  FormulaId steps_along(const Size& extent) {
    const FormulaId one = table_.constant(1);
    return table_.subtract(table_.combine(Op::max, traced_.of(extent), one), one);
  }

  bool is_always_zero(FormulaId formula) {
    const FormulaId is_zero = table_.negate(formula);
    return table_.as_constant(is_zero) == 1 ||
           package::SizeSet(sizes_).keep_where(table_.formulas(), {&is_zero, 1}).empty();
  }

  bool is_contiguous(const ir::Layout& layout) {
    FormulaId elements = table_.constant(1);
    for (const Size& extent : layout.shape) {
      elements = times(elements, traced_.of(extent));
    }
    const FormulaId has_elements = table_.negate(table_.negate(elements));
    FormulaId stride = table_.constant(1);
    for (std::size_t axis = layout.shape.size(); axis-- > 0;) {
      const FormulaId excess = table_.subtract(traced_.of(layout.strides[axis]), stride);
      if (!is_always_zero(times(has_elements, times(excess, steps_along(layout.shape[axis]))))) {
        return false;
      }
      stride = times(stride, traced_.of(layout.shape[axis]));
    }
    return is_always_zero(traced_.of(layout.offset));
  }

  bool matches(const fusion::Buffer& buffer, const ExportedInput& input) {
    const auto is_same = [&](const Size& own, const Size& stated) {
      const int count = static_cast<int>(interface_.sizes.size());
      return is_always_zero(
          table_.subtract(traced_.of(own), package::formula_of(stated, count, table_)));
    };
    return buffer.dtype == input.dtype && !buffer.on_host &&
           std::ranges::equal(buffer.layout.shape, input.shape, is_same) &&
           is_contiguous(buffer.layout);
  }

  FormulaId bytes_of(const fusion::Buffer& buffer) {
    FormulaId span = table_.constant(1);
    for (std::size_t axis = 0; axis < buffer.layout.shape.size(); ++axis) {
      const FormulaId reach =
          times(steps_along(buffer.layout.shape[axis]), traced_.of(buffer.layout.strides[axis]));
      span = table_.combine(Op::add, span, reach);
    }
    return times(span, table_.constant(byte_size(buffer.dtype)));
  }

  int weight_number(const std::string& name, const fusion::Buffer& buffer) {
    const std::optional<std::int64_t> bytes = table_.as_constant(bytes_of(buffer));
    if (!bytes) {
      fail("cannot export: '{}' is no input of the package, yet its shape varies", name);
    }
    const bool is_empty = contains(buffer.layout.shape, 0);
    std::int64_t& read = draft_.weight_bytes_read[name];
    read = std::max(read, is_empty ? 0 : *bytes);

    std::vector<package::Weight>& weights = draft_.parts.index.weights;
    const auto is_it = [&](const package::Weight& weight) {
      return weight.name == name && weight.on_host == buffer.on_host;
    };
    if (std::ranges::none_of(weights, is_it)) {
      weights.push_back({name, buffer.on_host});
    }
    return static_cast<int>(std::ranges::find_if(weights, is_it) - weights.begin());
  }

  // An allocation becomes an output later, once it is known which.
  void add_buffer(const fusion::Buffer& buffer) {
    if (buffer.kind != fusion::Buffer::Kind::input) {
      result_.buffers.push_back({Kind::scratch, 0, draft_.stored.copy(bytes_of(buffer))});
      return;
    }
    const FormulaId no_bytes = draft_.stored.copy(table_.constant(0));
    const std::string& name = input_names_.at(result_.buffers.size());
    const auto input = std::ranges::find(interface_.inputs, name, &ExportedInput::name);
    if (input == interface_.inputs.end()) {
      result_.buffers.push_back({Kind::weight, weight_number(name, buffer), no_bytes});
    } else if (matches(buffer, *input)) {
      const auto number = static_cast<int>(input - interface_.inputs.begin());
      result_.buffers.push_back({Kind::input, number, no_bytes});
    } else {
      fail(
          "cannot export: the graph does not take '{}' as a contiguous tensor on its device, of "
          "the stated dtype and shape",
          name);
    }
  }

  void add_output(const fusion::Placement& output, const fusion::Buffer& buffer) {
    const int number = static_cast<int>(result_.outputs.size());
    package::Buffer& stored = result_.buffers[output.buffer];
    const fusion::Buffer as_output{.dtype = buffer.dtype, .layout = output.layout};
    if (stored.kind != Kind::scratch || !is_contiguous(output.layout) ||
        !is_always_zero(table_.subtract(bytes_of(buffer), bytes_of(as_output)))) {
      fail("cannot export: the output '{}' is not a contiguous store of its own",
           interface_.output_names[number]);
    }
    stored = {Kind::output, number, draft_.stored.copy(table_.constant(0))};
    result_.outputs.push_back({buffer.dtype});
    for (const Size& extent : output.layout.shape) {
      result_.outputs.back().shape.push_back(draft_.stored.copy(traced_.of(extent)));
    }
  }

  void add_step(const fusion::RegionStep& step, int region) {
    package::RegionRun run{region};
    for (const auto& [buffer, layout] : step.bindings) {
      const int bytes = byte_size(symbolic_.whole_schedule().buffers[buffer].dtype);
      run.buffers.push_back(buffer);
      run.offsets.push_back(
          draft_.stored.copy(times(traced_.of(layout.offset), table_.constant(bytes))));
    }
    for (const ir::Node& node : step.region.graph.nodes()) {
      if (can_fault(node) && node.origin >= 0) {
        const std::string& line = symbolic_.graph().origins[node.origin].source;
        if (!line.empty() && !contains(run.lines, line)) {
          run.lines.push_back(line);
        }
      }
    }
    result_.steps.push_back(std::move(run));
  }

  const std::vector<std::string>& input_names_;
  const PackageInterface& interface_;
  const SymbolicSchedule& symbolic_;
  const package::TracedFormulas& traced_;
  const package::SizeSet& sizes_;  // that the schedule serves
  Draft& draft_;
  package::FormulaTable& table_;
  package::Schedule result_;
};

std::vector<FormulaId> formulas_of(const std::vector<Size>& sizes,
                                   const PackageInterface& interface,
                                   package::FormulaTable& table) {
  std::vector<FormulaId> formulas;
  for (const Size& size : sizes) {
    formulas.push_back(package::formula_of(size, static_cast<int>(interface.sizes.size()), table));
  }
  return formulas;
}

std::unique_ptr<const SymbolicSchedule> schedule_at(const ir::Graph& graph,
                                                    const std::vector<Size>& formulas,
                                                    const package::Sizes& sizes,
                                                    const Draft& draft) {
  try {
    std::vector<std::int64_t> variables;
    for (const Size& variable : formulas) {
      variables.push_back(variable.specialized(sizes).value());
    }
    return make_schedule(graph, {variables}, draft.options, draft.compilation);
  } catch (const Error& error) {
    fail("cannot export for {}: {}", draft.describe(sizes), error.what());
  }
}

}  // namespace

void add_schedules(const ExportedGraph& graph, const PackageInterface& interface,
                   package::SizeSet& missing, ExportedRegions& regions, Draft& draft) {
  check_graph(graph, interface);
  const RepackedGraph repacked =
      repack_weights(graph, interface, draft.compilation.target_context().target(), draft.panels);
  package::FormulaTable& table = draft.table;
  const std::vector<FormulaId> variables = formulas_of(graph.variables, interface, table);
  const std::vector<FormulaId> stated = formulas_of(graph.conditions, interface, table);
  package::SizeSet remaining = missing;
  const std::vector<FormulaId> graph_conditions = remaining.keep_where(table.formulas(), stated);

  while (!remaining.empty()) {
    const package::Sizes sizes = remaining.arbitrary_member();
    if (draft.parts.schedules.size() == most_schedules) {
      fail(
          "cannot export: the graph is cut anew for too many sizes, and {} schedules leave {} "
          "without one, such as {}. Narrow the range of a size, or make it static",
          most_schedules, missing.count(), draft.describe(sizes));
    }
    const std::unique_ptr<const SymbolicSchedule> symbolic =
        schedule_at(repacked.graph, graph.variables, sizes, draft);
    const package::TracedFormulas traced(symbolic->trace(), variables, table);
    package::SizeSet served = remaining;
    std::vector<FormulaId> conditions = served.keep_where(table.formulas(), traced.conditions());
    expect(!served.empty(), "a schedule serves the sizes that it was made for");
    conditions.insert(conditions.end(), graph_conditions.begin(), graph_conditions.end());

    draft.parts.schedules.push_back(
        ScheduleWriter(repacked.inputs, interface, *symbolic, traced, served, draft)
            .write(regions));
    draft.parts.index.schedule_conditions.push_back(draft.stored.copy(conditions));
    remaining.remove(served);
    missing.remove(served);
    log_message("one schedule serves {} sizes like {}", served.count(), draft.describe(sizes));
  }
}

}  // namespace rabbet::driver
