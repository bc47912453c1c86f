#include "package/instantiate.h"

#include <algorithm>
#include <climits>
#include <map>

#include "runtime/arena.h"
#include "support/fail.h"

namespace rabbet::package {
namespace {

using Memory = TensorPlace::Memory;
using runtime::Address;

// Until the arena is planned, the index of anything in it is that of its lifetime.
class Instantiator {
 public:
  Instantiator(const Index& index, const Schedule& schedule, const Values& values)
      : index_(index), schedule_(schedule), values_(values) {
    plan().input_count = index.inputs.size() + index.weights.size();
    for (const Buffer& buffer : schedule.buffers) {
      add_block(values.at(buffer.scratch_bytes));
    }
    for (const Output& output : schedule.outputs) {
      add_output(output);
    }
  }

  void add_step(const RegionRun& run, const Region& region) {
    const auto holds = [&](const Variant& variant) {
      return all_hold(variant.conditions, values_);
    };
    const auto variant = std::ranges::find_if(region, holds);
    expect(variant != region.end(), "a package has a variant of each region at all its sizes");
    const auto [first_launch, is_new] =
        first_launches_.try_emplace(run.region, plan().launches.size());
    if (is_new) {
      add_launches(*variant);
    }
    std::vector<Address> addresses;
    for (std::size_t i = 0; i < run.buffers.size(); ++i) {
      addresses.push_back(start_of(run.buffers[i]));
      addresses.back().offset = values_.at(run.offsets.at(i));
    }
    for (const FormulaId bytes : variant->temporary_bytes) {
      addresses.push_back({Memory::arena, add_block(values_.at(bytes))});
    }
    int number = first_launch->second;
    for (const Launch& launch : variant->launches) {
      runtime::LaunchStep step{
          .launch = number++, .workspace = use({Memory::arena, add_block(launch.workspace_bytes)})};
      for (const int buffer : launch.buffers) {
        step.buffers.push_back(use(addresses.at(buffer)));
      }
      plan().steps.push_back({std::move(step)});
      instance_.plan.report.steps.push_back({.name = launch.name, .from = {.lines = run.lines}});
    }
  }

  Instance finish() && {
    const runtime::Arena arena = runtime::plan_arena(lifetimes_);
    plan().arena_bytes = arena.bytes;
    const auto settle = [&](Address& address) {
      if (address.memory == Memory::arena) {
        address = {Memory::arena, 0, address.offset + arena.offsets[address.index]};
      }
    };
    for (runtime::Step& step : plan().steps) {
      auto& launch = std::get<runtime::LaunchStep>(step.work);
      settle(launch.workspace);
      std::ranges::for_each(launch.buffers, settle);
    }
    for (int output = 0; output < std::ssize(plan().outputs) && !plan().steps.empty(); ++output) {
      plan().steps.front().new_allocations.push_back(output);
    }
    runtime::verify(plan());
    return std::move(instance_);
  }

 private:
  runtime::PlanData& plan() { return instance_.plan.data; }

  int add_block(std::int64_t bytes) {
    lifetimes_.push_back({bytes, INT_MAX, -1});
    return static_cast<int>(lifetimes_.size()) - 1;
  }

  Address use(const Address& address) {
    if (address.memory == Memory::arena) {
      runtime::Lifetime& lifetime = lifetimes_[address.index];
      lifetime.last_step = static_cast<int>(plan().steps.size());
      lifetime.first_step = std::min(lifetime.first_step, lifetime.last_step);
    }
    return address;
  }

  Address start_of(int number) const {
    const Buffer& buffer = schedule_.buffers.at(number);
    switch (buffer.kind) {
      case Buffer::Kind::input:
        return {Memory::input, buffer.index};
      case Buffer::Kind::weight:
        return {Memory::input, static_cast<int>(index_.inputs.size()) + buffer.index};
      case Buffer::Kind::output:
        return {Memory::allocation, buffer.index};
      case Buffer::Kind::scratch:
        break;
    }
    return {Memory::arena, number};
  }

  void add_output(const Output& output) {
    TensorPlace place{.memory = Memory::allocation,
                      .index = static_cast<int>(plan().outputs.size()),
                      .dtype = output.dtype,
                      .shape = values_of(output.shape, values_),
                      .whole = true};
    for (const Size& stride : contiguous_strides({place.shape.begin(), place.shape.end()})) {
      place.strides.push_back(stride.value());
    }
    plan().allocations.push_back(place);
    plan().outputs.push_back(std::move(place));
  }

  void add_launches(const Variant& variant) {
    const auto value_of = [&](std::int64_t formula) { return Description{values_.at(formula)}; };
    for (const Launch& launch : variant.launches) {
      const auto& [kind, parameters] = launch.description;
      plan().launches.push_back(
          {.description = {kind, replace_records(parameters, formula_field, value_of)}});
      instance_.kernels.push_back(launch.kernels);
    }
  }

  const Index& index_;
  const Schedule& schedule_;
  const Values& values_;
  Instance instance_;
  std::map<int, int> first_launches_;  // by region
  // For each buffer of the schedule, then for temporaries and workspaces.
  std::vector<runtime::Lifetime> lifetimes_;
};

}  // namespace

Values values_at(const Index& index, std::span<const std::int64_t> sizes) {
  Values values(index.formulas.size());
  evaluate(index.formulas, sizes, values);
  return values;
}

std::vector<std::int64_t> values_of(std::span<const FormulaId> formulas, const Values& values) {
  std::vector<std::int64_t> picked;
  for (const FormulaId formula : formulas) {
    picked.push_back(values.at(formula));
  }
  return picked;
}

bool all_hold(std::span<const FormulaId> conditions, const Values& values) {
  return std::ranges::all_of(conditions, [&](FormulaId id) { return values.at(id) != 0; });
}

Description replace_records(Description description, std::string_view field,
                            const std::function<Description(std::int64_t)>& replacement) {
  if (auto* list = std::get_if<Description::List>(&description.value)) {
    for (Description& item : *list) {
      item = replace_records(std::move(item), field, replacement);
    }
  } else if (auto* record = std::get_if<Description::Record>(&description.value)) {
    if (record->size() == 1 && record->front().name == field) {
      return replacement(std::get<std::int64_t>(record->front().content.value));
    }
    for (auto& [name, content] : *record) {
      content = replace_records(std::move(content), field, replacement);
    }
  }
  return description;
}

Instance instantiate(const Index& index, const Schedule& schedule,
                     const std::function<const Region&(int number)>& region, const Values& values) {
  Instantiator instantiator(index, schedule, values);
  for (const RegionRun& run : schedule.steps) {
    instantiator.add_step(run, region(run.region));
  }
  return std::move(instantiator).finish();
}

}  // namespace rabbet::package
