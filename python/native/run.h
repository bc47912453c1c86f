// One run of a plan on PyTorch's tensors.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "device.h"
#include "profiler.h"

namespace rabbet::python {

// What is worked out once for each plan, so that a run builds no shapes.
struct PreparedPlan {
  struct Call {
    nb::object function;  // (frame, operands) -> results
    std::vector<Placement> operands;
    std::vector<ExpectedTensor> results;
    std::vector<int> result_numbers;
  };

  // `functions` has an entry for each HostCall::id.
  PreparedPlan(std::shared_ptr<const Executable> plan, const nb::list& functions, int device);

  std::shared_ptr<const Executable> executable;
  std::vector<Placement> allocations, outputs;
  std::vector<bool> shares_memory;  // for each output: whether another tensor may lie in its memory
  std::vector<Call> calls;
  int call_result_count = 0;
};

// Needs the GIL, and lets go of it while kernels run.
class Run {
 public:
  // Input i of the plan is frame[input_slots[i]].
  Run(const PreparedPlan& plan, const Device& device, nb::list frame,
      std::span<const int> input_slots);

  // Lets go of each input that is `spent` after its last use. If there are any, outputs are
  // allocated only when they are first needed, and so can take that memory. So are
  // intermediate values outside the arena, which go after their last use. An input that is also
  // `donated` may be written over by its last reader.
  void execute(std::span<void* const> inputs, const Host& host, const std::vector<bool>& spent,
               const std::vector<bool>& donated, const Profiler& profiler);
  nb::object output(std::size_t number);

 private:
  static constexpr std::size_t dtype_count = static_cast<std::size_t>(DType::f64) + 1;

  void allocate(int number);
  void take_input(int number, int input);
  void* allocate_arena();
  void call(int number, std::span<void*> addresses);
  nb::object memory_of(const Placement& placement);
  nb::object tensor_at(const Placement& placement);

  const PreparedPlan& plan_;
  const Device& device_;
  nb::list frame_;
  std::span<const int> input_slots_;
  std::vector<nb::object> allocations_, call_results_;
  std::vector<void*> allocation_addresses_;
  nb::object arena_;
  std::int64_t arena_start_ = 0;  // in bytes
  std::array<nb::object, dtype_count> typed_arenas_;
};

}  // namespace rabbet::python
