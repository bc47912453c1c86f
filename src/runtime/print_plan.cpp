// Prints a plan: its allocations, its distinct launches, its steps and its outputs.
#include <fmt/format.h>

#include "runtime/plan_data.h"

namespace rabbet::runtime {
namespace {

using Memory = TensorPlace::Memory;

std::string memory_text(Memory memory, int index) {
  switch (memory) {
    case Memory::input:
      return fmt::format("input{}", index);
    case Memory::allocation:
      return fmt::format("allocation{}", index);
    case Memory::call_result:
      return fmt::format("result{}", index);
    default:
      return "arena";
  }
}

std::string text_of(const Address& address) {
  const std::string memory = memory_text(address.memory, address.index);
  return address.offset == 0 ? memory : fmt::format("{}+{}", memory, address.offset);
}

std::string text_of(const TensorPlace& place) {
  return fmt::format("{}: {}[{}] strides [{}]",
                     text_of({place.memory, place.index, place.offset * byte_size(place.dtype)}),
                     name_of(place.dtype), fmt::join(place.shape, ", "),
                     fmt::join(place.strides, ", "));
}

template <class T>
std::string list_text(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) {
    text += (text.empty() ? "" : ", ") + text_of(item);
  }
  return text;
}

std::string launch_text(const PlannedLaunch& launch, std::size_t number) {
  std::string text = fmt::format("launch{} = {}\n", number, launch.description.kind);
  for (const KernelKey& kernel : launch.kernels) {
    text += fmt::format("  kernel: {} {}\n", kernel.entry, kernel.key);
  }
  for (const auto& [name, content] :
       std::get<Description::Record>(launch.description.parameters.value)) {
    text += fmt::format("  {}: {}\n", name, to_text(content));
  }
  return text;
}

std::string step_text(const PlanData& plan, const Step& step) {
  std::string text;
  const auto add_lines = [&](const char* verb, Memory memory, const std::vector<int>& indices) {
    for (const int index : indices) {
      text += fmt::format("{} {}\n", verb, memory_text(memory, index));
    }
  };
  for (const Offer& offer : step.offers) {
    text += fmt::format("offer input{} for allocation{}\n", offer.input, offer.allocation);
  }
  add_lines("allocate", Memory::allocation, step.new_allocations);
  if (const auto* work = std::get_if<LaunchStep>(&step.work)) {
    text += fmt::format("launch{}({}) workspace {}\n", work->launch, list_text(work->buffers),
                        text_of(work->workspace));
  } else {
    const auto& host = std::get<HostStep>(step.work);
    const HostCall& call = plan.calls[host.call];
    text += fmt::format("call {}({}) -> ({})\n", host.name, list_text(call.operands),
                        list_text(call.results));
  }
  add_lines("release", Memory::call_result, step.releases);
  add_lines("release", Memory::input, step.input_releases);
  add_lines("release", Memory::allocation, step.allocation_releases);
  return text;
}

}  // namespace

std::string to_text(const PlanData& plan) {
  std::string text =
      fmt::format("inputs: {}\narena: {} bytes\n", plan.input_count, plan.arena_bytes);
  for (const TensorPlace& allocation : plan.allocations) {
    text += text_of(allocation) + '\n';
  }
  for (std::size_t number = 0; number < plan.launches.size(); ++number) {
    text += '\n' + launch_text(plan.launches[number], number);
  }
  text += '\n';
  for (const Step& step : plan.steps) {
    text += step_text(plan, step);
  }
  for (const TensorPlace& output : plan.outputs) {
    text += fmt::format("output {}\n", text_of(output));
  }
  return text;
}

}  // namespace rabbet::runtime
