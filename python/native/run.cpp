#include "run.h"

#include <algorithm>
#include <set>
#include <utility>

namespace rabbet::python {
namespace {

using Memory = TensorPlace::Memory;

constexpr std::uintptr_t result_alignment = 16;

}  // namespace

PreparedPlan::PreparedPlan(std::shared_ptr<const Executable> plan, const nb::list& functions,
                           int device)
    : executable(std::move(plan)),
      allocations(executable->allocations().begin(), executable->allocations().end()),
      outputs(executable->outputs().begin(), executable->outputs().end()) {
  // Outputs that share memory are still tensor objects of their own, as in eager.
  std::set<std::pair<Memory, int>> returned;
  for (Placement& output : outputs) {
    output.whole = output.whole && output.memory != Memory::input &&
                   returned.emplace(output.memory, output.index).second;
    const auto lies_with_it = [&](const Placement& other) {
      return other.memory == output.memory && other.index == output.index;
    };
    shares_memory.push_back(output.memory != Memory::allocation ||
                            std::ranges::count_if(outputs, lies_with_it) > 1);
  }
  for (const HostCall& planned : executable->calls()) {
    Call& call = calls.emplace_back();
    call.function = functions[planned.id];
    call.operands = std::vector<Placement>(planned.operands.begin(), planned.operands.end());
    for (const TensorPlace& result : planned.results) {
      call.results.push_back(
          {result.dtype, result.shape, result.strides, device, result_alignment});
      call.result_numbers.push_back(result.index);
      call_result_count = std::max(call_result_count, result.index + 1);
    }
  }
}

Run::Run(const PreparedPlan& plan, const Device& device, nb::list frame,
         std::span<const int> input_slots)
    : plan_(plan),
      device_(device),
      frame_(std::move(frame)),
      input_slots_(input_slots),
      allocations_(plan.allocations.size()),
      call_results_(plan.call_result_count),
      allocation_addresses_(plan.allocations.size()) {}

void Run::execute(std::span<void* const> inputs, const Host& host, const std::vector<bool>& spent,
                  const std::vector<bool>& donated, const Profiler& profiler) {
  RunArguments arguments;
  if (spent.empty()) {
    for (int number = 0; number < std::ssize(allocations_); ++number) {
      allocate(number);
    }
  } else {
    arguments.allocate = [this](int number) {
      const nb::gil_scoped_acquire gil;
      if (!allocations_[number].is_valid()) {
        allocate(number);
      }
    };
    arguments.release_allocation = [this](int number) {
      const nb::gil_scoped_acquire gil;
      allocations_[number].reset();
    };
    arguments.release_input = [this, &spent](int input) {
      if (spent[input]) {
        const nb::gil_scoped_acquire gil;
        frame_[input_slots_[input]] = nb::none();
      }
    };
  }
  if (!donated.empty()) {
    arguments.offer_input = [this, &donated](int number, int input) {
      if (donated[input]) {
        const nb::gil_scoped_acquire gil;
        take_input(number, input);
      }
    };
  }
  arguments.inputs = inputs;
  arguments.allocations = allocation_addresses_;
  arguments.arena = allocate_arena();
  arguments.stream = host.stream;
  arguments.threads = host.threads;
  arguments.call = [this](int number, std::span<void*> results) {
    const nb::gil_scoped_acquire gil;
    call(number, results);
  };
  arguments.release = [this](int result) {
    const nb::gil_scoped_acquire gil;
    call_results_[result].reset();
  };
  if (profiler.is_on()) {
    arguments.trace = [&profiler](const StepReport& step) { return profiler.record(step.name); };
  }
  const nb::gil_scoped_release no_gil;
  plan_.executable->run(arguments);
}

nb::object Run::output(std::size_t number) {
  const Placement& placement = plan_.outputs[number];
  if (plan_.shares_memory[number] && !placement.whole) {
    return device_.tracked_view(memory_of(placement), placement);
  }
  return tensor_at(placement);
}

void Run::allocate(int number) {
  allocations_[number] = device_.allocate(plan_.allocations[number]);
  allocation_addresses_[number] = device_.read(allocations_[number]).address();
}

// An input that has been taken has a second owner, and so is not taken again.
void Run::take_input(int number, int input) {
  const int slot = input_slots_[input];
  if (!allocations_[number].is_valid() && device_.is_sole_owner(frame_, slot)) {
    allocations_[number] = device_.view(frame_[slot], plan_.allocations[number], 0);
    allocation_addresses_[number] = device_.read(allocations_[number]).address();
  }
}

void* Run::allocate_arena() {
  const std::int64_t bytes = plan_.executable->arena_bytes();
  if (bytes == 0) {
    return nullptr;
  }
  // Whole blocks, so that it can be seen as any dtype, and one to spare for aligning its start.
  const std::int64_t blocks = (bytes + arena_alignment - 1) / arena_alignment + 1;
  arena_ = device_.allocate_bytes(blocks * arena_alignment);
  auto* address = static_cast<char*>(device_.read(arena_).address());
  arena_start_ = arena_padding(address);
  return address + arena_start_;
}

void Run::call(int number, std::span<void*> addresses) {
  const PreparedPlan::Call& call = plan_.calls[number];
  nb::list operands;
  for (const Placement& placement : call.operands) {
    operands.append(tensor_at(placement));
  }
  const auto results = nb::cast<nb::list>(call.function(frame_, operands));
  for (std::size_t i = 0; i < call.results.size(); ++i) {
    nb::object result = results[i];
    TensorView view = device_.read(result);
    if (!call.results[i].describes(view)) {
      result = device_.conform(result, call.results[i], "the result of an operation");
      view = device_.read(result);
    }
    addresses[i] = view.address();
    call_results_[call.result_numbers[i]] = std::move(result);
  }
}

nb::object Run::memory_of(const Placement& placement) {
  switch (placement.memory) {
    case Memory::input:
      return frame_[input_slots_[placement.index]];
    case Memory::allocation:
      if (!allocations_[placement.index].is_valid()) {  // no step writes to an empty tensor
        allocate(placement.index);
      }
      return allocations_[placement.index];
    case Memory::call_result:
      return call_results_[placement.index];
    case Memory::arena:
      break;
  }
  if (!arena_.is_valid()) {  // it holds only empty tensors
    arena_ = device_.allocate_bytes(arena_alignment);
  }
  nb::object& typed = typed_arenas_[static_cast<std::size_t>(placement.dtype)];
  if (!typed.is_valid()) {
    typed = device_.as_dtype(arena_, placement.dtype);
  }
  return typed;
}

nb::object Run::tensor_at(const Placement& placement) {
  nb::object memory = memory_of(placement);
  if (placement.memory == Memory::arena) {
    const std::int64_t start = arena_start_ / byte_size(placement.dtype);
    return device_.view(memory, placement, start + placement.offset);
  }
  return placement.whole ? memory : device_.view(memory, placement, placement.offset);
}

}  // namespace rabbet::python
