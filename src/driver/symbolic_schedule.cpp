#include "driver/symbolic_schedule.h"

#include <algorithm>
#include <string>
#include <unordered_map>

#include "fusion/partition.h"
#include "ir/sizes.h"
#include "ir/verify.h"
#include "passes/specialize.h"
#include "support/contains.h"
#include "support/fail.h"
#include "support/interrupt.h"
#include "support/log.h"
#include "tune/tuner.h"

namespace rabbet::driver {
namespace {

constexpr std::size_t schedules_kept = 16;

ir::Graph run_passes(ir::Graph graph, const passes::PassOptions& options, Dump& dump) {
  for (const passes::Pass& pass : passes::pipeline()) {
    graph = pass.run(std::move(graph), options);
    try {
      ir::verify(graph);
    } catch (const Error& error) {
      internal_error("after {}: {}", pass.name, error.what());
    }
    dump.write(pass.name, graph);
  }
  return graph;
}

void for_each_size(ir::Layout& layout, const ir::SizeVisitor& visit) {
  std::ranges::for_each(layout.shape, std::cref(visit));
  std::ranges::for_each(layout.strides, std::cref(visit));
  visit(layout.offset);
}

// Gives the sizes of a traced schedule their values for one call.
class Settler {
 public:
  explicit Settler(const SizeTrace::Values& values)
      : settle_([&values](Size& size) {
          if (size.varies()) {
            size = SizeTrace::settled(size, values);
          }
        }) {}

  fusion::Schedule settled(const fusion::Schedule& traced,
                           const std::vector<int>& region_of_step) const {
    fusion::Schedule schedule{traced.buffers, {}, settled(traced.outputs), traced.refusals};
    for (fusion::Buffer& buffer : schedule.buffers) {
      for_each_size(buffer.layout, settle_);
    }
    int regions = 0;
    for (std::size_t step = 0; step < traced.steps.size(); ++step) {
      if (const auto* call = std::get_if<fusion::CallStep>(&traced.steps[step])) {
        schedule.steps.emplace_back(
            fusion::CallStep{call->node, settled(call->operands), call->results});
        continue;
      }
      const auto& region = std::get<fusion::RegionStep>(traced.steps[step]);
      const bool is_first = region_of_step[step] == regions;
      regions += is_first ? 1 : 0;
      schedule.steps.emplace_back(
          fusion::RegionStep{is_first ? settled(region.region) : fusion::Region(),
                             settled(region.bindings), region.copy_reason});
    }
    return schedule;
  }

  fusion::Region settled(fusion::Region region) const {
    region.graph.for_each_size(settle_);
    return region;
  }

 private:
  std::vector<fusion::Placement> settled(std::vector<fusion::Placement> placements) const {
    for (fusion::Placement& placement : placements) {
      for_each_size(placement.layout, settle_);
    }
    return placements;
  }

  ir::SizeVisitor settle_;
};

}  // namespace

std::vector<int> number_regions(const fusion::Schedule& schedule, const SizeTrace::Values& values) {
  const Settler settler(values);
  std::unordered_map<std::string, int> numbers;
  std::vector<int> region_of_step;
  for (const auto& step : schedule.steps) {
    const auto* region = std::get_if<fusion::RegionStep>(&step);
    if (region == nullptr) {
      region_of_step.push_back(-1);
      continue;
    }
    check_interrupt();
    const std::string key = tune::region_key(settler.settled(region->region));
    region_of_step.push_back(numbers.try_emplace(key, numbers.size()).first->second);
  }
  return region_of_step;
}

SymbolicSchedule::SymbolicSchedule(const ir::Graph& source, const Signature& signature,
                                   const passes::PassOptions& options,
                                   const std::vector<ir::Form>& forms, bool dumps)
    : trace_(signature.sizes),
      alignments_(signature.alignments.begin(), signature.alignments.end()),
      inputs_overlap_(signature.inputs_overlap) {
  graph_ = passes::specialize(source, trace_, signature.alignments);
  dump_ = dumps ? Dump(graph_) : Dump();
  passes::PassOptions for_target = options;
  for_target.block_masks = contains(forms, ir::Form::online_softmax);
  for_target.side_products = contains(forms, ir::Form::side_products);
  for_target.column_sums = contains(forms, ir::Form::column_sums);
  graph_ = run_passes(std::move(graph_), for_target, dump_);
  const fusion::Partition tasks = fusion::partition_graph(graph_, inputs_overlap_, forms);
  dump_.write(tasks);
  schedule_ = fusion::extract_regions(tasks);
  dump_.write(schedule_, graph_);
  region_of_step_ = number_regions(schedule_, trace_.replay(signature.sizes).value());
  tie_equal_regions();
  trace_.close();
}

// Comparing their sizes makes it a condition that they stay equal.
void SymbolicSchedule::tie_equal_regions() {
  std::vector<std::vector<Size>> first_sizes;
  for (std::size_t step = 0; step < region_of_step_.size(); ++step) {
    if (auto* region = std::get_if<fusion::RegionStep>(&schedule_.steps[step])) {
      std::vector<Size> sizes;
      region->region.graph.for_each_size([&](const Size& size) { sizes.push_back(size); });
      if (region_of_step_[step] == std::ssize(first_sizes)) {
        first_sizes.push_back(std::move(sizes));
      } else {
        expect(sizes == first_sizes[region_of_step_[step]], "equal regions have equal sizes");
      }
    }
  }
}

std::optional<fusion::Schedule> SymbolicSchedule::schedule_for(const Signature& signature) const {
  if (inputs_overlap_ != signature.inputs_overlap ||
      !std::ranges::equal(alignments_, signature.alignments)) {
    return std::nullopt;
  }
  const std::optional<SizeTrace::Values> values = trace_.replay(signature.sizes);
  if (!values) {
    return std::nullopt;
  }
  return Settler(*values).settled(schedule_, region_of_step_);
}

Scheduled ScheduleCache::schedule(const ir::Graph& source, const Signature& signature,
                                  const passes::PassOptions& options,
                                  const std::vector<ir::Form>& forms) {
  std::unique_lock lock(mutex_);
  for (auto symbolic = recent_.begin(); symbolic != recent_.end(); ++symbolic) {
    if (std::optional<fusion::Schedule> schedule = (*symbolic)->schedule_for(signature)) {
      recent_.splice(recent_.begin(), recent_, symbolic);
      return {recent_.front(), std::move(*schedule)};
    }
  }
  lock.unlock();

  const auto made =
      std::make_shared<const SymbolicSchedule>(source, signature, options, forms, dumps_);
  log_message("cut {} nodes into {} regions and calls", source.node_count(),
              made->region_of_step().size());
  if (!signature.sizes.empty()) {
    lock.lock();
    recent_.push_front(made);
    recent_.resize(std::min(recent_.size(), schedules_kept));
    lock.unlock();
  }
  return {made, made->schedule_for(signature).value()};
}

}  // namespace rabbet::driver
