#include "driver/plan_cache.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "ir/layout.h"

namespace rabbet::driver {
namespace {

constexpr std::size_t plans_kept = 128;
constexpr std::uintptr_t full_alignment = 16;

// The alignment of each input. It is empty if all are fully aligned, as they nearly always are.
std::vector<int> alignments_of(std::span<void* const> inputs) {
  std::uintptr_t all_bits = 0;
  for (const void* input : inputs) {
    all_bits |= std::bit_cast<std::uintptr_t>(input);
  }
  std::vector<int> alignments;
  if (all_bits % full_alignment != 0) {
    for (const void* input : inputs) {
      alignments.push_back(
          1 << std::countr_zero(std::bit_cast<std::uintptr_t>(input) | full_alignment));
    }
  }
  return alignments;
}

// Empty if the graph updates nothing, since then overlap does not matter.
std::vector<Reach> reaches_of(const ir::Graph& graph, std::span<const std::int64_t> sizes) {
  std::vector<Reach> reaches;
  if (graph.updates.empty()) {
    return reaches;
  }
  std::vector<bool> updated(graph.value_count());
  for (const ir::Update& update : graph.updates) {
    updated[update.input] = true;
  }
  for (const ir::ValueId input : graph.inputs()) {
    const ir::HostTensor& tensor = graph.producer(input).as<ir::Input>()->tensor;
    ir::Layout layout{tensor.type.shape, tensor.strides, 0};
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      layout.shape[axis] = layout.shape[axis].specialized(sizes);
      layout.strides[axis] = layout.strides[axis].specialized(sizes);
    }
    reaches.push_back({ir::span(layout).value() * byte_size(tensor.type.dtype), updated[input]});
  }
  return reaches;
}

bool updated_input_overlaps(std::span<const Reach> reaches, std::span<void* const> inputs) {
  std::vector<std::pair<std::uintptr_t, const Reach*>> starts;
  starts.reserve(reaches.size());
  for (std::size_t input = 0; input < std::min(reaches.size(), inputs.size()); ++input) {
    if (reaches[input].bytes > 0) {
      starts.emplace_back(std::bit_cast<std::uintptr_t>(inputs[input]), &reaches[input]);
    }
  }
  std::ranges::sort(starts);
  std::uintptr_t end_of_any = 0;
  std::uintptr_t end_of_updated = 0;
  for (const auto& [start, reach] : starts) {
    if (start < (reach->updated ? end_of_any : end_of_updated)) {
      return true;
    }
    end_of_any = std::max(end_of_any, start + reach->bytes);
    end_of_updated = reach->updated ? start + reach->bytes : end_of_updated;
  }
  return false;
}

int quality_of(const Planned& planned) {
  if (!planned.plan) {
    return 0;
  }
  return planned.provisional ? 1 : 2;
}

// Returns whether `planned` is the better.
bool take_better(CachedPlan& cached, const Planned& planned) {
  if (quality_of(planned) <= quality_of(cached.planned)) {
    return false;
  }
  if (cached.planned.plan) {
    count_replaced_plan();
  }
  cached.planned = planned;
  return true;
}

Found as_found(const CachedPlan& cached) {
  return {cached.planned, cached.need, cached.target_context->target().device()};
}

}  // namespace

CachedPlan PlanCache::blank(const ir::Graph& graph, std::span<const std::int64_t> sizes,
                            std::span<void* const> inputs, int threads) {
  CachedPlan blank{{{sizes.begin(), sizes.end()}, alignments_of(inputs), threads},
                   reaches_of(graph, sizes)};
  blank.key.inputs_overlap = updated_input_overlaps(blank.reaches, inputs);
  return blank;
}

std::optional<Found> PlanCache::find(std::span<const std::int64_t> sizes,
                                     std::span<void* const> inputs, int threads) {
  const std::vector<int> alignments = alignments_of(inputs);
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(plans_, [&](const CachedPlan& cached) {
    const PlanKey& key = cached.key;
    return std::ranges::equal(key.sizes, sizes) && key.alignments == alignments &&
           key.threads == threads &&
           key.inputs_overlap == updated_input_overlaps(cached.reaches, inputs);
  });
  if (found == plans_.end()) {
    return std::nullopt;
  }
  plans_.splice(plans_.begin(), plans_, found);
  return as_found(*found);
}

Found PlanCache::insert(CachedPlan made) {
  const std::lock_guard lock(mutex_);
  if (const auto known = std::ranges::find(plans_, made.key, &CachedPlan::key);
      known != plans_.end()) {
    if (take_better(*known, made.planned)) {
      known->need = made.need;
    }
    return as_found(*known);
  }
  if (plans_.size() == plans_kept) {
    plans_.pop_back();
  }
  return as_found(plans_.emplace_front(std::move(made)));
}

void PlanCache::improve(const PlanKey& key, const Planned& planned, Need need) {
  const std::lock_guard lock(mutex_);
  if (const auto known = std::ranges::find(plans_, key, &CachedPlan::key); known != plans_.end()) {
    take_better(*known, planned);
    known->need = std::min(known->need, need);
  }
}

Need PlanCache::need() {
  const std::lock_guard lock(mutex_);
  return plans_.empty() ? Need::nothing
                        : std::ranges::max_element(plans_, {}, &CachedPlan::need)->need;
}

std::vector<CachedPlan> PlanCache::in_need_of(Need need, std::size_t most) {
  const std::lock_guard lock(mutex_);
  std::vector<CachedPlan> found;
  for (const CachedPlan& cached : plans_) {
    if (cached.need == need && found.size() < most &&
        (found.empty() || cached.target_context == found.front().target_context)) {
      found.push_back(cached);
    }
  }
  return found;
}

std::vector<CachedPlan> PlanCache::untuned() {
  const std::lock_guard lock(mutex_);
  std::vector<CachedPlan> found;
  std::ranges::copy_if(plans_, std::back_inserter(found), [](const CachedPlan& cached) {
    return !cached.planned.plan || cached.planned.provisional;
  });
  return found;
}

}  // namespace rabbet::driver
