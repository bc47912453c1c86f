// A finished plan, and the loop that runs it.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "rabbet/compile.h"
#include "runtime/device.h"

namespace rabbet::runtime {

struct Address {
  TensorPlace::Memory memory = TensorPlace::Memory::arena;
  int index = 0;
  std::int64_t offset = 0;  // in bytes
};

struct LaunchStep {
  std::shared_ptr<const Launch> launch;  // null if there is no device
  std::vector<Address> buffers;
  Address workspace;
};

struct HostStep {
  int call;
  int first_result;  // call results are numbered through the whole plan
};

struct Step {
  std::variant<LaunchStep, HostStep> work;
  std::vector<int> releases;         // the call results that are dead after it
  std::vector<int> input_releases;   // likewise
  std::vector<int> new_allocations;  // those that no earlier step uses
};

struct PlanParts {
  std::shared_ptr<const Device> device;  // null if it is not here
  std::size_t input_count = 0;
  std::vector<TensorPlace> allocations, outputs;
  std::vector<HostCall> calls;
  std::vector<Step> steps;
  std::int64_t arena_bytes = 0;
  Report report;  // its steps match `steps`
};

class Plan final : public Executable {
 public:
  explicit Plan(PlanParts parts);

  const std::vector<TensorPlace>& allocations() const override { return parts_.allocations; }
  const std::vector<TensorPlace>& outputs() const override { return parts_.outputs; }
  const std::vector<HostCall>& calls() const override { return parts_.calls; }
  std::int64_t arena_bytes() const override { return parts_.arena_bytes; }
  Report report() const override { return parts_.report; }
  bool can_run() const override { return parts_.device != nullptr; }

  void run(const RunArguments& arguments) const override;

  // Leaves any fault in this int in device memory instead of raising it. Needs an arena.
  void run_recording_faults(const RunArguments& arguments, void* fault) const;

 private:
  void check(const RunArguments& arguments) const;
  // `raised` is the fault word if it is to be read after each launch.
  void run_steps(const RunArguments& arguments, void* arena, void* fault, const int* raised) const;

  PlanParts parts_;
  std::size_t call_result_count_ = 0;
  std::size_t most_buffers_ = 0;
};

}  // namespace rabbet::runtime
