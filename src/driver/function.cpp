#include <algorithm>
#include <atomic>
#include <mutex>

#include "driver/background.h"
#include "driver/pipeline.h"
#include "driver/plan_cache.h"
#include "driver/registry.h"
#include "driver/side_host.h"
#include "ir/verify.h"
#include "rabbet/compile.h"
#include "runtime/activity.h"
#include "support/fail.h"
#include "support/interrupt.h"
#include "support/log.h"
#include "support/parallel.h"

namespace rabbet {
namespace {

using driver::CachedPlan;
using driver::Need;
using driver::Planned;
using tune::Patience;

// Plans whose kernels the background compiles together.
constexpr std::size_t largest_batch = 8;

void check_counts(const ir::Graph& graph, std::span<const std::int64_t> sizes,
                  std::span<void* const> inputs) {
  if (sizes.size() != graph.size_variables.size()) {
    fail("the graph has {} size variables but was given {} sizes", graph.size_variables.size(),
         sizes.size());
  }
  if (!inputs.empty() && inputs.size() != graph.inputs().size()) {
    fail("the graph has {} inputs but was given {}", graph.inputs().size(), inputs.size());
  }
}

bool is_capturing(const runtime::Device* device, const Host& host) {
  return device != nullptr && device->is_capturing(host.stream);
}

bool is_good_enough(const driver::Found& found, Wait wait, const Host& host) {
  if (!found.planned.plan) {
    return wait == Wait::never && !is_capturing(found.device, host);
  }
  return !found.planned.provisional || wait != Wait::for_tuning || is_capturing(found.device, host);
}

// A capture has to record kernels, so it waits for them.
Patience patience_for(Wait wait, const runtime::Device* device, const Host& host) {
  if (wait == Wait::for_tuning) {
    return Patience::timing;
  }
  return wait == Wait::for_kernels || is_capturing(device, host) ? Patience::checking
                                                                 : Patience::none;
}

Need need_of(const Planned& planned) {
  if (!planned.plan) {
    return Need::kernels;
  }
  return planned.provisional ? Need::tuning : Need::nothing;
}

}  // namespace

// No lock is held while planning, which calls the host and may wait for its locks.
struct Function::State final : driver::Backlog {
  ir::Graph graph;
  Options options;
  driver::ScheduleCache schedule_cache;
  driver::PlanCache plans;
  // Set by the first tuned plan, if the options and the device allow stand-ins.
  std::atomic<bool> may_defer = false;

  Need need() override { return plans.need(); }

  void work(Need need, const std::function<void()>& poll) override {
    const std::size_t batch = std::clamp<std::size_t>(usable_cores() / 2, 1, largest_batch);
    const std::vector<CachedPlan> wanted =
        plans.in_need_of(need, need == Need::kernels ? batch : 1);
    if (wanted.empty()) {
      return;
    }
    try {
      const CachedPlan& first = wanted.front();
      const driver::SideHost side(*first.target_context->target().device(), first.key.threads, poll,
                                  [this](const std::string& message) { warn_later(message); });
      tune::Compilation compilation(first.target_context, side.host(), [](const std::string&) {});
      const InterruptScope interruptible(poll);
      if (need == Need::kernels) {
        make_stand_ins(wanted, compilation);
      } else {
        compilation.keep_to_gaps();
        plans.improve(first.key, make_plan(first.key, Patience::timing, compilation),
                      Need::nothing);
      }
    } catch (const std::exception& error) {
      for (const CachedPlan& cached : wanted) {
        give_up(cached, error.what());
      }
    }
  }

  Planned make_plan(const driver::PlanKey& key, Patience patience, tune::Compilation& compilation) {
    return driver::make_plan(graph, key.signature(), options, compilation, schedule_cache,
                             patience);
  }

  // On the caller's thread. The plan is null if there is no patience to compile its kernels.
  Planned make_plan_now(const CachedPlan& wanted, Patience patience, const Host& host) {
    const runtime::ActiveCall call;
    std::optional<background::Pause> pause;
    if (patience == Patience::timing) {
      pause.emplace();
    }
    tune::Compilation compilation(wanted.target_context, host);
    const InterruptScope interruptible([&] { compilation.poll(); });
    try {
      return make_plan(wanted.key, patience, compilation);
    } catch (const tune::KernelsMissing& missing) {
      log_message("there are no kernels yet for {}", missing.subject);
      return {};
    }
  }

  std::vector<Refusable<Planned>> stand_ins_for(std::span<const CachedPlan> wanted,
                                                tune::Compilation& compilation) {
    std::vector<driver::Signature> signatures;
    for (const CachedPlan& cached : wanted) {
      signatures.push_back(cached.key.signature());
    }
    return driver::make_stand_ins(graph, signatures, options, compilation, schedule_cache);
  }

  // Passes on the warnings of the background, which may not call the host.
  void warn_now(const Host& host) {
    if (!has_warnings_) {
      return;
    }
    std::unique_lock lock(warning_mutex_);
    const std::vector<std::string> messages = std::exchange(warnings_, {});
    has_warnings_ = false;
    lock.unlock();
    for (const std::string& message : messages) {
      host.warn ? host.warn(message) : print_warning(message);
    }
  }

 private:
  void make_stand_ins(std::span<const CachedPlan> wanted, tune::Compilation& compilation) {
    const std::vector<Refusable<Planned>> made = stand_ins_for(wanted, compilation);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (made[i]) {
        plans.improve(wanted[i].key, *made[i], need_of(*made[i]));
      } else {
        give_up(wanted[i], made[i].refusal().reason);
      }
    }
  }

  void give_up(const CachedPlan& cached, const std::string& cause) {
    plans.improve(cached.key, {}, Need::nothing);
    warn_later(fmt::format("a plan for new sizes could not be {}: {}",
                           cached.planned.plan ? "tuned" : "made", cause));
  }

  void warn_later(const std::string& message) {
    const std::lock_guard lock(warning_mutex_);
    warnings_.push_back(message);
    has_warnings_ = true;
  }

  std::mutex warning_mutex_;
  std::vector<std::string> warnings_;
  std::atomic<bool> has_warnings_ = false;
};

Function::Function(const Graph& graph, Options options) : state_(std::make_shared<State>()) {
  ir::verify(graph.ir());
  driver::check_target_name(options.target);
  if (options.sibling_limit < 1) {
    fail("option sibling_limit cannot be {}; use 1 or more", options.sibling_limit);
  }
  for (const ir::Update& update : graph.ir().updates) {
    const ir::Input& input = *graph.ir().producer(update.input).as<ir::Input>();
    if (input.tensor.on_host && !options.target.starts_with("cpu")) {
      fail("update: the input {} is in the host's memory, which {} cannot write", input.name,
           options.target);
    }
  }
  state_->graph = graph.ir();
  state_->options = std::move(options);
}

std::shared_ptr<const Executable> Function::plan(std::span<const std::int64_t> sizes,
                                                 std::span<void* const> inputs, const Host& host,
                                                 Wait wait) const {
  State& state = *state_;
  check_counts(state.graph, sizes, inputs);
  state.warn_now(host);
  wait = state.may_defer ? wait : Wait::for_tuning;
  std::optional<driver::Found> found = state.plans.find(sizes, inputs, host.threads);
  if (!found || !is_good_enough(*found, wait, host)) {
    CachedPlan made = driver::PlanCache::blank(state.graph, sizes, inputs, host.threads);
    made.target_context = driver::target_context_for(state.options, host.threads);
    const runtime::Device* device = made.target_context->target().device();
    made.planned = state.make_plan_now(made, patience_for(wait, device, host), host);
    if (wait != Wait::for_tuning) {
      made.need = need_of(made.planned);
    } else if (!made.planned.provisional) {
      state.may_defer =
          state.options.tune != Tune::off && device != nullptr && device->can_work_aside();
    }
    found = state.plans.insert(std::move(made));
  }
  if (found->need != Need::nothing) {
    driver::work_in_background(state_, found->need);
  }
  return found->planned.plan;
}

void Function::prepare(std::span<const std::vector<std::int64_t>> sizes, const Host& host) const {
  State& state = *state_;
  std::vector<CachedPlan> wanted;
  for (const std::vector<std::int64_t>& values : sizes) {
    check_counts(state.graph, values, {});
    wanted.push_back({{values, {}, host.threads}});
  }
  if (!state.may_defer) {
    return;
  }
  const runtime::ActiveCall call;
  tune::Compilation compilation(driver::target_context_for(state.options, host.threads), host);
  const InterruptScope interruptible([&] { compilation.poll(); });
  for (const Refusable<Planned>& made : state.stand_ins_for(wanted, compilation)) {
    if (!made) {
      log_message("some sizes are not prepared: {}", made.refusal().reason);
    }
  }
}

void Function::finish_tuning(const Host& host) const {
  State& state = *state_;
  const background::Pause pause;
  state.warn_now(host);
  for (const CachedPlan& cached : state.plans.untuned()) {
    Host as_called = host;
    as_called.threads = cached.key.threads;
    const Planned planned = state.make_plan_now(cached, Patience::timing, as_called);
    state.plans.improve(cached.key, planned, need_of(planned));
  }
}

}  // namespace rabbet
