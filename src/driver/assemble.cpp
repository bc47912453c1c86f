#include "driver/assemble.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <utility>

#include "driver/in_place.h"
#include "interpreter/tensor.h"
#include "runtime/arena.h"
#include "support/contains.h"

namespace rabbet::driver {
namespace {

using Kind = fusion::Buffer::Kind;
using Memory = TensorPlace::Memory;
using runtime::Address;

// A step number that is later than any step.
constexpr int after_the_run = INT_MAX;

std::int64_t bytes_of(const fusion::Buffer& buffer) {
  return ir::span(buffer.layout).value() * byte_size(buffer.dtype);
}

// Until the arena is planned, the index of anything in it is that of its lifetime.
class Assembler {
 public:
  Assembler(const Solution& solution, std::int64_t own_allocation_bytes)
      : solution_(solution),
        schedule_(solution.schedule),
        own_allocation_bytes_(own_allocation_bytes),
        first_launches_(solution.decisions.size()) {}

  runtime::PlanParts assemble() && {
    number_buffers();
    for (std::size_t position = 0; position < schedule_.steps.size(); ++position) {
      if (const auto* call = std::get_if<fusion::CallStep>(&schedule_.steps[position])) {
        add_call(*call);
      } else {
        add_region(std::get<fusion::RegionStep>(schedule_.steps[position]),
                   solution_.decision_of_step[position]);
      }
    }
    for (const fusion::Placement& output : schedule_.outputs) {
      lifetimes_[output.buffer].last_step = after_the_run;
      plan_.outputs.push_back(place_of(output));
    }
    extend_aliased_operands();
    place_in_arena();
    mark_lifetimes();
    for (const KernelStep& step : kernel_steps_) {
      offer_inputs(step);
    }
    return {.data = std::move(plan_), .loaded = std::move(loaded_)};
  }

 private:
  struct KernelStep {
    int number;  // among the plan's steps
    const fusion::RegionStep* region;
    const target::ChoiceStep* choice;
  };

  int present_step() const { return static_cast<int>(plan_.steps.size()); }

  void number_buffers() {
    for (const fusion::Buffer& buffer : schedule_.buffers) {
      const int number = static_cast<int>(bases_.size());
      std::int64_t arena_bytes = 0;
      if (buffer.kind == Kind::input) {
        bases_.push_back({Memory::input, static_cast<int>(plan_.input_count++)});
      } else if (buffer.kind == Kind::allocation) {
        bases_.push_back({Memory::allocation, static_cast<int>(plan_.allocations.size())});
        plan_.allocations.push_back(place_of({number, buffer.layout}));
      } else if (buffer.kind == Kind::scratch) {
        bases_.push_back({Memory::arena, number});
        arena_bytes = bytes_of(buffer);
      } else {
        bases_.push_back({Memory::call_result});  // numbered when its call is reached
      }
      lifetimes_.push_back({arena_bytes, after_the_run, -1, true});
      allocate_if_large(number, buffer.dtype);
    }
  }

  // Takes a block out of the arena.
  void allocate_if_large(int block, DType dtype) {
    if (own_allocation_bytes_ <= 0 || lifetimes_[block].bytes < own_allocation_bytes_) {
      return;
    }
    const std::int64_t bytes = std::exchange(lifetimes_[block].bytes, 0);
    const int index = static_cast<int>(plan_.allocations.size());
    bases_[block] = {Memory::allocation, index};
    plan_.allocations.push_back(
        {Memory::allocation, index, dtype, {bytes / byte_size(dtype)}, {1}, 0, true});
    outside_arena_.push_back(block);
  }

  int add_block(std::int64_t bytes, bool may_use_idle) {
    const int block = static_cast<int>(lifetimes_.size());
    lifetimes_.push_back({bytes, after_the_run, -1, may_use_idle});
    bases_.push_back({Memory::arena, block});
    if (may_use_idle) {  // so it needs no more alignment than an allocation has
      allocate_if_large(block, DType::u8);
    }
    return block;
  }

  void touch(int block) {
    runtime::Lifetime& lifetime = lifetimes_[block];
    lifetime.first_step = std::min(lifetime.first_step, present_step());
    lifetime.last_step = present_step();
  }

  Address use_block(int block) {
    touch(block);
    return bases_[block];
  }

  Address use(const fusion::Placement& placement) {
    touch(placement.buffer);
    Address address = bases_[placement.buffer];
    address.offset =
        placement.layout.offset.value() * byte_size(schedule_.buffers[placement.buffer].dtype);
    return address;
  }

  TensorPlace place_of(const fusion::Placement& placement) const {
    const fusion::Buffer& buffer = schedule_.buffers[placement.buffer];
    const ir::Layout& layout = placement.layout;
    return {.memory = bases_[placement.buffer].memory,
            .index = bases_[placement.buffer].index,
            .dtype = buffer.dtype,
            .shape = interpreter::values_of(layout.shape),
            .strides = interpreter::values_of(layout.strides),
            .offset = layout.offset.value(),
            .whole = buffer.kind != Kind::scratch && layout.offset == 0 &&
                     layout.shape == buffer.layout.shape &&
                     layout.strides == buffer.layout.strides};
  }

  // Adds a decision's launches to the plan unless an equal region has. Returns the first's index.
  int first_launch_of(int decision_number) {
    std::optional<int>& first = first_launches_[decision_number];
    if (!first) {
      first = static_cast<int>(plan_.launches.size());
      const tune::Decision& decision = *solution_.decisions[decision_number];
      for (const target::Generated& generated : decision.generated) {
        runtime::PlannedLaunch launch{.description = generated.launch};
        for (const target::Source& source : generated.sources) {
          launch.kernels.push_back({source.entry, target::key_of(source)});
        }
        plan_.launches.push_back(std::move(launch));
      }
      loaded_.insert(loaded_.end(), decision.launches.begin(), decision.launches.end());
    }
    return *first;
  }

  void add_region(const fusion::RegionStep& region, int decision_number) {
    const tune::Decision& decision = *solution_.decisions[decision_number];
    const int first_launch = first_launch_of(decision_number);
    const int bindings = static_cast<int>(region.bindings.size());
    const int first_temporary = static_cast<int>(lifetimes_.size());
    for (const Size& bytes : decision.choice.temporary_bytes) {
      add_block(bytes.value(), true);
    }
    for (std::size_t position = 0; position < decision.choice.steps.size(); ++position) {
      const target::ChoiceStep& step = decision.choice.steps[position];
      // A workspace needs more alignment than an allocation has, so it stays in the arena.
      runtime::LaunchStep launch{
          .launch = first_launch + static_cast<int>(position),
          .workspace = use_block(add_block(step.candidate.workspace_bytes, false))};
      for (const int buffer : step.buffers) {
        launch.buffers.push_back(buffer < bindings
                                     ? use(region.bindings[buffer])
                                     : use_block(first_temporary + buffer - bindings));
      }
      kernel_steps_.push_back({present_step(), &region, &step});
      plan_.steps.push_back({std::move(launch)});
    }
  }

  void add_call(const fusion::CallStep& step) {
    const ir::Call& call = *solution_.graph.node(step.node).as<ir::Call>();
    const runtime::HostStep work{call.name, static_cast<int>(plan_.calls.size()), call_results_};
    HostCall& host_call = plan_.calls.emplace_back(HostCall{call.id});
    for (const fusion::Placement& operand : step.operands) {
      touch(operand.buffer);
      host_call.operands.push_back(place_of(operand));
    }
    for (const int result : step.results) {
      touch(result);
      bases_[result].index = call_results_++;
      host_call.results.push_back(place_of({result, schedule_.buffers[result].layout}));
    }
    if (call.aliases) {
      aliasing_calls_.push_back(&step);
    }
    plan_.steps.push_back({work});
  }

  // Keeps the operands of a call alive as long as results that may alias them. The latest call goes
  // first, so that a chain of such calls keeps its first operand to the end.
  void extend_aliased_operands() {
    for (auto call = aliasing_calls_.rbegin(); call != aliasing_calls_.rend(); ++call) {
      for (const fusion::Placement& operand : (*call)->operands) {
        int& last_step = lifetimes_[operand.buffer].last_step;
        for (const int result : (*call)->results) {
          last_step = std::max(last_step, lifetimes_[result].last_step);
        }
      }
    }
  }

  void mark_lifetimes() {
    for (std::size_t buffer = 0; buffer < bases_.size(); ++buffer) {
      const auto [bytes, first_step, last_step, may_use_idle] = lifetimes_[buffer];
      const Address& base = bases_[buffer];
      if (first_step == after_the_run) {
        continue;  // no step uses it
      }
      if (base.memory == Memory::allocation) {
        plan_.steps[first_step].new_allocations.push_back(base.index);
      } else if (base.memory == Memory::call_result && last_step != after_the_run) {
        plan_.steps[last_step].releases.push_back(base.index);
      } else if (base.memory == Memory::input && last_step != after_the_run) {
        plan_.steps[last_step].input_releases.push_back(base.index);
      }
    }
    for (const int block : outside_arena_) {
      if (const int last = lifetimes_[block].last_step; last >= 0 && last != after_the_run) {
        plan_.steps[last].allocation_releases.push_back(bases_[block].index);
      }
    }
  }

  // The schedule's buffers that the step uses and that have one of these numbers in `memory`.
  std::vector<int> buffers_among(const KernelStep& step, Memory memory,
                                 const std::vector<int>& numbers) const {
    std::vector<int> buffers;
    for (const int binding : step.choice->buffers) {
      if (binding < std::ssize(step.region->bindings)) {
        const int buffer = step.region->bindings[binding].buffer;
        const Address& base = bases_[buffer];
        if (base.memory == memory && contains(numbers, base.index) && !contains(buffers, buffer)) {
          buffers.push_back(buffer);
        }
      }
    }
    return buffers;
  }

  bool fits_in(int written, int read) const {
    const fusion::Buffer& buffer = schedule_.buffers[written];
    const fusion::Buffer& input = schedule_.buffers[read];
    return buffer.dtype == input.dtype && bytes_of(buffer) == bytes_of(input) &&
           input.alignment >= buffer.alignment && !input.on_host;
  }

  // Pairs the step's new allocations with inputs that it reads for the last time. A bundle is left
  // out, since it may have thousands of both.
  void offer_inputs(const KernelStep& step) {
    runtime::Step& planned = plan_.steps[step.number];
    if (step.region->region.is_bundle) {
      return;
    }
    const std::vector<int> spent = buffers_among(step, Memory::input, planned.input_releases);
    for (const int written : buffers_among(step, Memory::allocation, planned.new_allocations)) {
      for (const int read : spent) {
        if (fits_in(written, read) && may_write_over(*step.region, *step.choice, written, read)) {
          planned.offers.push_back({bases_[written].index, bases_[read].index});
        }
      }
    }
  }

  // An allocation that is larger than all others together, such as a language model's logits, sets
  // the peak of memory. Until it is written, all over, it can hold scratch buffers.
  std::optional<int> dominant_allocation() const {
    std::int64_t total = 0;
    std::int64_t most = 0;
    int largest = 0;
    for (int number = 0; number < std::ssize(schedule_.buffers); ++number) {
      const fusion::Buffer& buffer = schedule_.buffers[number];
      const std::int64_t bytes = buffer.kind == Kind::allocation ? bytes_of(buffer) : 0;
      total += bytes;
      if (bytes > most && element_count(buffer.layout.shape) == ir::span(buffer.layout)) {
        most = bytes;
        largest = number;
      }
    }
    // A host that lends memory late would have to lend this early.
    return 2 * most > total && own_allocation_bytes_ <= 0 ? std::optional(largest) : std::nullopt;
  }

  // The host sees a call's operand as a view of the allocation that it lies in, so an operand of
  // another dtype must stay in the arena.
  void keep_call_operands_in_arena(DType unless_dtype) {
    for (const HostCall& call : plan_.calls) {
      for (const TensorPlace& operand : call.operands) {
        if (operand.memory == Memory::arena && operand.dtype != unless_dtype) {
          lifetimes_[operand.index].may_use_idle = false;
        }
      }
    }
  }

  void place_in_arena() {
    const std::optional<int> dominant = dominant_allocation();
    runtime::IdleMemory idle;
    if (dominant) {
      idle = {bytes_of(schedule_.buffers[*dominant]), lifetimes_[*dominant].first_step};
      keep_call_operands_in_arena(schedule_.buffers[*dominant].dtype);
    }
    const runtime::Arena arena = runtime::plan_arena(lifetimes_, idle);
    plan_.arena_bytes = arena.bytes;
    const auto settle = [&](auto& place, int unit) {
      if (place.memory != Memory::arena) {
        return;
      }
      const int block = std::exchange(place.index, 0);
      place.offset += arena.offsets[block] / unit;
      if (arena.in_idle[block]) {
        place.memory = Memory::allocation;
        place.index = bases_[*dominant].index;
        int& first_step = lifetimes_[*dominant].first_step;
        first_step = std::min(first_step, lifetimes_[block].first_step);
      }
    };
    for (runtime::Step& step : plan_.steps) {
      if (auto* launch = std::get_if<runtime::LaunchStep>(&step.work)) {
        settle(launch->workspace, 1);
        for (Address& address : launch->buffers) {
          settle(address, 1);
        }
      }
    }
    for (HostCall& call : plan_.calls) {
      for (TensorPlace& operand : call.operands) {
        settle(operand, byte_size(operand.dtype));
      }
    }
  }

  const Solution& solution_;
  const fusion::Schedule& schedule_;
  std::int64_t own_allocation_bytes_;
  runtime::PlanData plan_;
  std::vector<std::shared_ptr<const runtime::Launch>> loaded_;
  std::vector<std::optional<int>> first_launches_;  // for each decision
  // Both are for each buffer of the schedule, then for temporaries and workspaces. Those outside
  // the arena take no bytes.
  std::vector<Address> bases_;
  std::vector<runtime::Lifetime> lifetimes_;
  std::vector<int> outside_arena_;  // the blocks of intermediate values that are allocations
  std::vector<KernelStep> kernel_steps_;
  std::vector<const fusion::CallStep*> aliasing_calls_;
  int call_results_ = 0;
};

}  // namespace

runtime::PlanParts assemble(const Solution& solution, std::int64_t own_allocation_bytes) {
  return Assembler(solution, own_allocation_bytes).assemble();
}

}  // namespace rabbet::driver
