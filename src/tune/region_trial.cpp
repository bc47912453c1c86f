#include "tune/region_trial.h"

#include <algorithm>

#include "support/fail.h"
#include "tune/failure.h"
#include "tune/reference.h"
#include "tune/sample_rows.h"

namespace rabbet::tune {
namespace {

// The reference takes about 40 bytes for each of these elements.
constexpr std::int64_t most_between_products = std::int64_t{1} << 24;

// The values whose memory a choice writes: the outputs, then the updated inputs.
std::vector<ir::ValueId> written_values(const ir::Graph& region) {
  std::vector<ir::ValueId> values = region.outputs;
  for (const ir::Update& update : region.updates) {
    values.push_back(update.input);
  }
  return values;
}

std::vector<CheckedOutput> allocate_results(
    const ir::Graph& region, std::span<const std::shared_ptr<const runtime::Plan>> comparisons,
    Scratch& scratch) {
  std::vector<CheckedOutput> results;
  for (const ir::ValueId value : written_values(region)) {
    results.emplace_back(region, value, comparisons[results.size()], scratch);
  }
  return results;
}

std::int64_t padded(std::int64_t bytes) {
  return (bytes + scratch_alignment - 1) / scratch_alignment * scratch_alignment;
}

// The choice's temporaries, then a workspace that its steps share.
std::int64_t working_bytes(const target::Choice& choice) {
  std::int64_t bytes = 0;
  for (const target::ChoiceStep& step : choice.steps) {
    bytes = std::max(bytes, step.candidate.workspace_bytes);
  }
  for (const Size& temporary : choice.temporary_bytes) {
    bytes += padded(temporary.value());
  }
  return bytes;
}

// A function that launches the choice's steps. `places` are the region's inputs, then its outputs.
std::function<void()> runner(const RegionTrial::LoadedChoice& loaded, std::vector<void*> places,
                             std::byte* working, const runtime::LaunchContext& context) {
  for (const Size& temporary : loaded.choice->temporary_bytes) {
    places.push_back(working);
    working += padded(temporary.value());
  }
  std::vector<std::vector<void*>> buffers;
  for (const target::ChoiceStep& step : loaded.choice->steps) {
    std::vector<void*>& addresses = buffers.emplace_back();
    for (const int buffer : step.buffers) {
      addresses.push_back(places[buffer]);
    }
  }
  return [launches = loaded.launches, buffers, workspace = working, context] {
    for (std::size_t step = 0; step < launches.size(); ++step) {
      launches[step]->run(buffers[step], workspace, context);
    }
  };
}

}  // namespace

std::vector<ir::Graph> check_graphs(const ir::Graph& region, bool allow_tf32) {
  std::vector<ir::Graph> graphs;
  graphs.push_back(reference_graph(sample_rows(region, most_between_products), allow_tf32));
  for (const ir::ValueId value : written_values(region)) {
    graphs.push_back(comparison_graph(region.dtype(value)));
  }
  return graphs;
}

RegionTrial::RegionTrial(const ir::Graph& region,
                         std::span<const std::shared_ptr<const runtime::Plan>> plans,
                         Compilation& compilation)
    : region_(region),
      scratch_(compilation),
      results_(allocate_results(region, plans.subspan(1), scratch_)),
      inputs_(region, updated_memory(), scratch_),
      has_bounds_(compute_bounds(*plans.front(), compilation)) {}

std::vector<void*> RegionTrial::updated_memory() const {
  std::vector<void*> memory;
  for (const CheckedOutput& result : std::span(results_).last(region_.updates.size())) {
    memory.push_back(result.actual());
  }
  return memory;
}

bool RegionTrial::compute_bounds(const runtime::Plan& reference, Compilation& compilation) {
  std::vector<void*> allocations(reference.allocations().size());
  expect(allocations.size() == 2 * results_.size(), "each bound has an allocation of its own");
  for (std::size_t result = 0; result < results_.size(); ++result) {
    allocations[reference.outputs()[2 * result].index] = results_[result].low();
    allocations[reference.outputs()[2 * result + 1].index] = results_[result].high();
  }
  // What lies between the elements of an updated input must stay as it is.
  for (std::size_t update = 0; update < region_.updates.size(); ++update) {
    const CheckedOutput& result = results_[region_.outputs.size() + update];
    for (void* const memory : {result.actual(), result.low(), result.high()}) {
      inputs_.write(region_.updates[update].input, memory);
    }
  }

  // The reference's arena is gone before the choices' memory comes.
  Scratch passing(compilation);
  void* const arena = passing.allocate(reference.arena_bytes());
  do {
    try {
      passing.run(reference, inputs_.addresses(), allocations, arena);
    } catch (const Error& error) {
      throw CannotTry(fmt::format("its reference failed to launch: {}", error.what()));
    }
    if (!passing.take_fault()) {
      return true;
    }
  } while (inputs_.shrink_indices());
  return false;
}

std::vector<TrialChoice> RegionTrial::prepare(std::span<const LoadedChoice> choices) {
  for (const LoadedChoice& loaded : choices) {
    working_bytes_ = std::max(working_bytes_, working_bytes(*loaded.choice));
  }
  working_ = scratch_.allocate(working_bytes_);

  std::vector<void*> places = inputs_.addresses();
  for (const CheckedOutput& output : std::span(results_).first(region_.outputs.size())) {
    places.push_back(output.actual());
  }
  std::vector<TrialChoice> prepared;
  for (const LoadedChoice& loaded : choices) {
    const std::function<void()> run = runner(loaded, places, working_, scratch_.context());
    prepared.push_back({loaded.choice->name, [this, run] { return check(run); }, run});
  }
  return prepared;
}

void RegionTrial::reset_results() const {
  for (const CheckedOutput& result : results_) {
    result.poison();
  }
  for (std::size_t update = 0; update < region_.updates.size(); ++update) {
    inputs_.write(region_.updates[update].input,
                  results_[region_.outputs.size() + update].actual());
  }
}

std::string RegionTrial::check(const std::function<void()>& run) const {
  scratch_.take_fault();  // left by a choice that failed after some of its steps had run
  scratch_.fill(working_, float_poison, working_bytes_);
  reset_results();
  run();
  if (scratch_.take_fault()) {
    return std::string(failed::by_fault);
  }
  const std::size_t outputs = region_.outputs.size();
  for (std::size_t result = 0; result < results_.size(); ++result) {
    if (const std::optional<std::string> mismatch = results_[result].find_mismatch()) {
      const std::string where = result < outputs ? fmt::format("output {}", result)
                                                 : fmt::format("update {}", result - outputs);
      return fmt::format("{} in {}: {}", failed::to_agree, where, *mismatch);
    }
  }
  return {};
}

}  // namespace rabbet::tune
