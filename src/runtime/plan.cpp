#include "runtime/plan.h"

#include <algorithm>
#include <array>

#include "runtime/activity.h"
#include "support/fail.h"

namespace rabbet::runtime {
namespace {

using Memory = TensorPlace::Memory;

// The value of Fault::index_out_of_range in kernels/common/program.h.
constexpr int index_fault = 1;

// Enough for the addresses of most plans, which then run without allocating.
constexpr std::size_t stack_addresses = 256;

[[noreturn]] void raise_fault(int fault, const StepReport& step) {
  std::string where = step.name;
  for (const std::string& line : step.from.lines) {
    where += ", " + line;
  }
  if (fault == index_fault) {
    throw IndexError(fmt::format("index out of range (in {})", where));
  }
  throw ZeroDivisionError(
      fmt::format("ZeroDivisionError: integer division by zero (in {})", where));
}

void tell(const std::function<void(int)>& listener, const std::vector<int>& numbers) {
  if (listener) {
    std::ranges::for_each(numbers, std::cref(listener));
  }
}

// The base addresses of the inputs, the allocations, the arena and the call results in one run.
class Bases {
 public:
  Bases(const RunArguments& arguments, void* const* arena, void* const* call_results) {
    tables_[static_cast<int>(Memory::input)] = arguments.inputs.data();
    tables_[static_cast<int>(Memory::allocation)] = arguments.allocations.data();
    tables_[static_cast<int>(Memory::arena)] = arena;
    tables_[static_cast<int>(Memory::call_result)] = call_results;
  }

  void* resolve(const Address& address) const {
    void* base = tables_[static_cast<int>(address.memory)][address.index];
    return static_cast<std::byte*>(base) + address.offset;
  }

 private:
  std::array<void* const*, 4> tables_{};
};

}  // namespace

Plan::Plan(PlanParts parts) : parts_(std::move(parts)) {
  for (const HostCall& call : parts_.data.calls) {
    call_result_count_ += call.results.size();
  }
  for (const Step& step : parts_.data.steps) {
    if (const auto* launch = std::get_if<LaunchStep>(&step.work)) {
      most_buffers_ = std::max(most_buffers_, launch->buffers.size());
    }
  }
}

void Plan::check(const RunArguments& arguments) const {
  if (!can_run()) {
    fail("this plan was made for a device that is not here, so it can be read but not run");
  }
  if (arguments.inputs.size() != parts_.data.input_count) {
    fail("the plan takes {} inputs but was given {}", parts_.data.input_count,
         arguments.inputs.size());
  }
  if (arguments.allocations.size() != parts_.data.allocations.size()) {
    fail("the plan needs {} allocations but was given {}", parts_.data.allocations.size(),
         arguments.allocations.size());
  }
  if (!parts_.data.calls.empty() && !arguments.call) {
    fail("the plan has host calls, so RunArguments::call must be set");
  }
}

void Plan::run(const RunArguments& arguments) const {
  check(arguments);
  const ActiveCall call;
  const Device& device = *parts_.device;
  const std::shared_ptr<void> active = device.activate();
  int fault = 0;
  int* const raised = device.is_synchronous() ? &fault : nullptr;
  if (arguments.arena != nullptr || parts_.data.arena_bytes == 0) {
    run_steps(arguments, arguments.arena, raised, raised);
    return;
  }
  const std::shared_ptr<void> arena = device.allocate(parts_.data.arena_bytes);
  run_steps(arguments, arena.get(), raised, raised);
  device.synchronize(arguments.stream);
}

void Plan::run_recording_faults(const RunArguments& arguments, void* fault) const {
  check(arguments);
  const std::shared_ptr<void> active = parts_.device->activate();
  run_steps(arguments, arguments.arena, fault, nullptr);
}

void Plan::run_steps(const RunArguments& arguments, void* arena, void* fault,
                     const int* raised) const {
  std::array<void*, stack_addresses> on_stack;
  std::vector<void*> on_heap;
  std::span<void*> addresses = on_stack;
  if (const std::size_t count = call_result_count_ + most_buffers_; count > on_stack.size()) {
    on_heap.resize(count);
    addresses = on_heap;
  }
  const std::span<void*> call_results = addresses.first(call_result_count_);
  const std::span<void*> buffers = addresses.subspan(call_result_count_);

  const Bases bases(arguments, &arena, call_results.data());
  const LaunchContext context{arguments.stream, arguments.threads, fault};
  for (const Step& step : parts_.data.steps) {
    if (arguments.offer_input) {
      for (const Offer& offer : step.offers) {
        arguments.offer_input(offer.allocation, offer.input);
      }
    }
    tell(arguments.allocate, step.new_allocations);
    if (const auto* work = std::get_if<LaunchStep>(&step.work)) {
      const std::size_t number = &step - parts_.data.steps.data();
      const std::shared_ptr<void> traced =
          arguments.trace ? arguments.trace(parts_.report.steps[number]) : nullptr;
      std::ranges::transform(work->buffers, buffers.begin(),
                             [&](const Address& address) { return bases.resolve(address); });
      parts_.loaded[work->launch]->run(buffers.first(work->buffers.size()),
                                       bases.resolve(work->workspace), context);
      if (raised != nullptr && *raised != 0) {
        raise_fault(*raised, parts_.report.steps[number]);
      }
    } else {
      const auto& [name, call, first_result] = std::get<HostStep>(step.work);
      arguments.call(call,
                     call_results.subspan(first_result, parts_.data.calls[call].results.size()));
    }
    tell(arguments.release, step.releases);
    tell(arguments.release_input, step.input_releases);
    tell(arguments.release_allocation, step.allocation_releases);
  }
}

}  // namespace rabbet::runtime
