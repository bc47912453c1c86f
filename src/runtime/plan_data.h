// A plan as plain data: what is launched or called, in which order, and on which memory.
// It holds no pointer and no closure, so it can be printed, verified and saved.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "rabbet/compile.h"
#include "runtime/launch_description.h"

namespace rabbet::runtime {

struct KernelKey {
  std::string entry;  // the function's name
  std::string key;    // the hash of its source
};

// Steps that differ only in their buffers, as a model's layers do, share one.
struct PlannedLaunch {
  std::vector<KernelKey> kernels;
  LaunchDescription description;
};

struct Address {
  TensorPlace::Memory memory = TensorPlace::Memory::arena;
  int index = 0;
  std::int64_t offset = 0;  // in bytes
};

struct LaunchStep {
  int launch;  // in PlanData::launches
  std::vector<Address> buffers;
  Address workspace;
};

struct HostStep {
  std::string name;  // of the operation, such as "aten.sort"
  int call;          // in PlanData::calls, which has its arguments
  int first_result;  // call results are numbered through the whole plan
};

// An allocation that may lie in the memory of an input.
struct Offer {
  int allocation, input;
};

struct Step {
  std::variant<LaunchStep, HostStep> work;
  std::vector<int> releases;             // the call results that no later step reads
  std::vector<int> input_releases;       // the inputs that no later step reads
  std::vector<int> new_allocations;      // the allocations that no earlier step uses
  std::vector<int> allocation_releases;  // those of intermediate values that no later step reads
  std::vector<Offer> offers;             // of `input_releases` for `new_allocations`
};

struct PlanData {
  std::size_t input_count = 0;
  std::vector<TensorPlace> allocations, outputs;
  std::vector<PlannedLaunch> launches;
  std::vector<HostCall> calls;
  std::vector<Step> steps;
  std::int64_t arena_bytes = 0;
};

// Prints the plan in the form that docs/plan.md explains.
std::string to_text(const PlanData& plan);

// Throws InternalError, naming the step, if one refers to something that the plan lacks, or uses
// memory before it is allocated or after it is released.
void verify(const PlanData& plan);

}  // namespace rabbet::runtime
