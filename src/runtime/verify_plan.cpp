// Walks through a plan's steps, and follows which memory each may use.
#include "runtime/plan_data.h"
#include "support/contains.h"
#include "support/fail.h"

namespace rabbet::runtime {
namespace {

using Memory = TensorPlace::Memory;

class Verifier {
 public:
  explicit Verifier(const PlanData& plan)
      : plan_(plan), inputs_(plan.input_count, true), allocations_(plan.allocations.size()) {}

  void run() {
    for (const Step& step : plan_.steps) {
      check_offers(step);
      set_live(allocations_, step.new_allocations, true);
      std::visit([&](const auto& work) { check(work); }, step.work);
      set_live(results_, step.releases, false);
      set_live(inputs_, step.input_releases, false);
      set_live(allocations_, step.allocation_releases, false);
      ++step_;
    }
    for (const TensorPlace& output : plan_.outputs) {
      // An allocation with no elements is used by no step, so the host makes it unasked.
      if (output.memory == Memory::allocation) {
        require(is_below(output.index, allocations_.size()), "returns an unknown allocation");
      } else {
        check_live(output.memory, output.index, 0);
      }
    }
  }

 private:
  static bool is_below(int index, std::size_t count) {
    return index >= 0 && static_cast<std::size_t>(index) < count;
  }

  void require(bool holds, const char* fault) const {
    if (!holds) {
      internal_error("step {} of {} in a plan {}", step_, plan_.steps.size(), fault);
    }
  }

  void set_live(std::vector<bool>& live, const std::vector<int>& indices, bool value) const {
    for (const int index : indices) {
      require(is_below(index, live.size()) && live[index] != value,
              "allocates or releases memory that is unknown, or does so twice");
      live[index] = value;
    }
  }

  void check_live(Memory memory, int index, std::int64_t offset_bytes) const {
    if (memory == Memory::arena) {
      require(index == 0 && offset_bytes >= 0 && offset_bytes <= plan_.arena_bytes,
              "reaches outside the arena");
      return;
    }
    const std::vector<bool>& live = memory == Memory::input
                                        ? inputs_
                                        : (memory == Memory::allocation ? allocations_ : results_);
    require(is_below(index, live.size()) && live[index],
            "uses memory that is unknown, not yet there or already released");
  }

  void check_offers(const Step& step) const {
    for (const Offer& offer : step.offers) {
      require(contains(step.input_releases, offer.input) &&
                  contains(step.new_allocations, offer.allocation),
              "offers an input that stays in use, or for an allocation that has memory");
    }
  }

  void check(const LaunchStep& step) const {
    require(is_below(step.launch, plan_.launches.size()), "names an unknown launch");
    for (const Address& address : step.buffers) {
      check_live(address.memory, address.index, address.offset);
    }
    check_live(step.workspace.memory, step.workspace.index, step.workspace.offset);
  }

  void check(const HostStep& step) {
    require(is_below(step.call, plan_.calls.size()), "names an unknown call");
    const HostCall& call = plan_.calls[step.call];
    for (const TensorPlace& operand : call.operands) {
      check_live(operand.memory, operand.index, 0);
    }
    require(step.first_result == std::ssize(results_), "numbers its results out of order");
    results_.resize(results_.size() + call.results.size(), true);
  }

  const PlanData& plan_;
  std::size_t step_ = 0;
  std::vector<bool> inputs_, allocations_, results_;  // whether each is live
};

}  // namespace

void verify(const PlanData& plan) {
  Verifier(plan).run();
}

}  // namespace rabbet::runtime
