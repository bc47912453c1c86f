#include "driver/describe.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "ir/inference.h"
#include "ir/view_chain.h"
#include "passes/group_siblings.h"
#include "support/contains.h"

namespace rabbet::driver {
namespace {

// A step names only the latest writers of a buffer, or the report of a concatenation that grows and
// is read at each step would be quadratic.
constexpr std::size_t most_writers_named = 128;

template <class T>
void add_once(std::vector<T>& items, const T& item) {
  if (!contains(items, item)) {
    items.push_back(item);
  }
}

std::vector<bool> written_buffers(const ir::Kernel& kernel) {
  std::vector<bool> written(kernel.buffers.size());
  for (const ir::Program* program : ir::programs_of(kernel)) {
    for (const ir::Access& access : program->accesses) {
      written[access.buffer] = written[access.buffer] || access.is_store;
    }
  }
  return written;
}

class Describer {
 public:
  explicit Describer(const Solution& solution)
      : solution_(solution),
        graph_(solution.graph),
        writers_(solution.schedule.buffers.size()),
        first_sources_(solution.decisions.size()) {}

  Report describe(const fusion::Schedule& whole) && {
    const fusion::Schedule& schedule = solution_.schedule;
    for (const fusion::Refusal& refusal : schedule.refusals) {
      report_.refusals.push_back({provenance(refusal.origins), refusal.reason});
    }
    for (std::size_t position = 0; position < schedule.steps.size(); ++position) {
      if (const auto* call = std::get_if<fusion::CallStep>(&schedule.steps[position])) {
        add_call(*call);
      } else {
        add_region(std::get<fusion::RegionStep>(schedule.steps[position]),
                   std::get<fusion::RegionStep>(whole.steps[position]).region.graph,
                   solution_.decision_of_step[position]);
      }
    }
    report_.sibling_groups = passes::sibling_groups(graph_);
    return std::move(report_);
  }

 private:
  Provenance provenance(std::span<const int> origins) const {
    Provenance from;
    for (const int origin : origins) {
      if (origin != ir::no_origin) {
        add_once(from.ops, graph_.origins[origin].op);
        add_once(from.lines, graph_.origins[origin].source);
      }
    }
    std::erase(from.ops, "");
    std::erase(from.lines, "");
    return from;
  }

  // A graph that names no origins is described by its own primitives.
  Provenance provenance(const ir::Graph& region, std::span<const int> nodes) const {
    std::vector<int> origins;
    // Equal constants are merged, so the origin of one may be any line that uses that number.
    std::vector<int> origins_of_constants;
    std::vector<std::string> primitives;
    for (const ir::NodeId id : nodes) {
      if (id == ir::no_origin) {
        continue;
      }
      const ir::Node& node = region.node(id);
      if (!node.operands.empty() || node.as<ir::Iota>()) {
        const bool is_constant =
            !node.results.empty() && ir::constant_of(region, node.results.front()) != nullptr;
        (is_constant ? origins_of_constants : origins).push_back(node.origin);
      }
      if (graph_.origins.empty() && !node.operands.empty()) {
        add_once(primitives, std::string(name_of(node.operation)));
      }
    }
    if (graph_.origins.empty()) {
      return {std::move(primitives)};
    }
    return provenance(origins.empty() ? origins_of_constants : origins);
  }

  void add_reads(StepReport& step, const std::vector<int>& writers) const {
    for (const int writer : std::span(writers).last(std::min(writers.size(), most_writers_named))) {
      if (writer != std::ssize(report_.steps)) {
        add_once(step.reads, writer);
      }
    }
  }

  void add_call(const fusion::CallStep& call_step) {
    const ir::Node& node = graph_.node(call_step.node);
    const ir::Call& call = *node.as<ir::Call>();
    StepReport step{.kind = std::string(name_of(target::StepKind::host)),
                    .name = call.name,
                    .from = {{call.name}, provenance({&node.origin, 1}).lines},
                    .reason = call.reason};
    for (const fusion::Placement& operand : call_step.operands) {
      add_reads(step, writers_[operand.buffer]);
    }
    for (const int result : call_step.results) {
      const fusion::Buffer& buffer = solution_.schedule.buffers[result];
      step.outputs.push_back(ir::to_string(ir::Type{buffer.dtype, buffer.layout.shape}));
      writers_[result].push_back(static_cast<int>(report_.steps.size()));
    }
    report_.steps.push_back(std::move(step));
  }

  // Decisions are numbered in the order of their first regions.
  void add_first_region(const ir::Graph& region, const tune::Decision& decision) {
    std::vector<int> nodes(region.node_count());
    std::iota(nodes.begin(), nodes.end(), 0);
    first_sources_[report_.regions.size()] = static_cast<int>(report_.sources.size());
    report_.regions.push_back({provenance(region, nodes), 0, decision.choices});
    for (const target::Generated& generated : decision.generated) {
      for (const target::Source& source : generated.sources) {
        report_.sources.push_back({source.entry, source.text});
      }
    }
  }

  void add_region(const fusion::RegionStep& region, const ir::Graph& graph, int number) {
    const tune::Decision& decision = *solution_.decisions[number];
    if (number == std::ssize(report_.regions)) {
      add_first_region(graph, decision);
    }
    ++report_.regions[number].count;
    for (const fusion::Refusal& refusal : decision.refusals) {
      report_.refusals.push_back({provenance(graph, refusal.origins), refusal.reason});
    }

    std::vector<std::vector<int>> temporary_writers(decision.choice.temporary_bytes.size());
    int source = first_sources_[number];
    for (std::size_t position = 0; position < decision.choice.steps.size(); ++position) {
      const target::ChoiceStep& launch = decision.choice.steps[position];
      StepReport step{
          .kind = std::string(name_of(launch.candidate.kind)),
          .name = launch.kernel->name,
          .from = provenance(graph, launch.origins),
          .reason = region.copy_reason.empty() ? launch.copy_reason : region.copy_reason,
          .region = number};
      for (std::size_t count = decision.generated[position].sources.size(); count > 0; --count) {
        step.sources.push_back(source++);
      }
      add_buffers(step, region, launch, temporary_writers);
      report_.steps.push_back(std::move(step));
    }
  }

  void add_buffers(StepReport& step, const fusion::RegionStep& region,
                   const target::ChoiceStep& launch,
                   std::vector<std::vector<int>>& temporary_writers) {
    const std::vector<bool> written = written_buffers(*launch.kernel);
    for (std::size_t buffer = 0; buffer < written.size(); ++buffer) {
      const std::size_t place = launch.buffers[buffer];
      const bool is_bound = place < region.bindings.size();
      std::vector<int>& writers = is_bound ? writers_[region.bindings[place].buffer]
                                           : temporary_writers[place - region.bindings.size()];
      if (!written[buffer]) {
        add_reads(step, writers);
        continue;
      }
      const ir::KernelBuffer& filled = launch.kernel->buffers[buffer];
      const Shape shape = is_bound ? region.bindings[place].layout.shape : Shape{filled.elements};
      step.outputs.push_back(ir::to_string(ir::Type{filled.dtype, shape}));
      if (writers.empty() || writers.back() != std::ssize(report_.steps)) {
        writers.push_back(static_cast<int>(report_.steps.size()));
      }
    }
  }

  const Solution& solution_;
  const ir::Graph& graph_;
  Report report_;
  std::vector<std::vector<int>> writers_;  // the steps that have written each buffer
  std::vector<int> first_sources_;         // of each decision, in the report
};

}  // namespace

Report describe(const Solution& solution, const fusion::Schedule& whole) {
  return Describer(solution).describe(whole);
}

}  // namespace rabbet::driver
