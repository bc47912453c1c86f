// Printing and verifying a plan's data.
#include "runtime/plan_data.h"

#include <gtest/gtest.h>

#include <functional>

#include "rabbet/error.h"

namespace rabbet::runtime {
namespace {

using Memory = TensorPlace::Memory;

TensorPlace vector_in(Memory memory) {
  return {memory, 0, DType::f32, {8}, {1}, 0, true};
}

// The host sorts the input, and a kernel reads the result.
PlanData sort_and_scale() {
  const Description parameters{Description::Record{{"grid", {std::int64_t{4}}}}};
  const LaunchStep launch{
      0, {{Memory::call_result}, {Memory::allocation}}, {Memory::arena, 0, 256}};
  return {.input_count = 1,
          .allocations = {vector_in(Memory::allocation)},
          .outputs = {vector_in(Memory::allocation)},
          .launches = {{{{"scale", "0123"}}, {"some_kernel", parameters}}},
          .calls = {{7, {vector_in(Memory::input)}, {vector_in(Memory::call_result)}}},
          .steps = {{.work = HostStep{"aten.sort", 0, 0}, .input_releases = {0}},
                    {.work = launch, .releases = {0}, .new_allocations = {0}}},
          .arena_bytes = 512};
}

TEST(PlanData, IsPrinted) {
  EXPECT_EQ(to_text(sort_and_scale()), R"(inputs: 1
arena: 512 bytes
allocation0: f32[8] strides [1]

launch0 = some_kernel
  kernel: scale 0123
  grid: 4

call aten.sort(input0: f32[8] strides [1]) -> (result0: f32[8] strides [1])
release input0
allocate allocation0
launch0(result0, allocation0) workspace arena+256
release result0
output allocation0: f32[8] strides [1]
)");
}

TEST(PlanData, IsVerified) {
  EXPECT_NO_THROW(verify(sort_and_scale()));
  const std::vector<std::function<void(PlanData&)>> faults{
      [](PlanData& plan) { plan.launches.clear(); },
      [](PlanData& plan) { plan.calls.clear(); },
      [](PlanData& plan) { plan.arena_bytes = 0; },
      [](PlanData& plan) { plan.steps[1].new_allocations.clear(); },
      [](PlanData& plan) { plan.steps[0].allocation_releases = {0}; },
      [](PlanData& plan) { plan.steps[0].releases = {0}; },
      [](PlanData& plan) {
        plan.steps[0].offers = {{0, 0}};
      },
      [](PlanData& plan) {
        plan.steps[1].offers = {{0, 0}};
      },
      [](PlanData& plan) { std::swap(plan.steps[0], plan.steps[1]); },
      [](PlanData& plan) { plan.outputs[0].memory = Memory::input; }};
  for (const auto& plant : faults) {
    PlanData plan = sort_and_scale();
    plant(plan);
    EXPECT_THROW(verify(plan), InternalError) << &plant - faults.data();
  }
}

}  // namespace
}  // namespace rabbet::runtime
