// The recent plans of one graph, among them those that the background has yet to make or improve.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "driver/background.h"
#include "driver/pipeline.h"

namespace rabbet::driver {

// What tells one plan of a graph from another.
struct PlanKey {
  std::vector<std::int64_t> sizes;
  std::vector<int> alignments;  // empty if all inputs are fully aligned
  int threads = 0;
  bool inputs_overlap = false;

  Signature signature() const { return {sizes, alignments, inputs_overlap}; }
  bool operator==(const PlanKey&) const = default;
};

// How far an input's elements extend.
struct Reach {
  std::int64_t bytes;  // from the input's first element
  bool updated;
};

struct CachedPlan {
  PlanKey key;
  std::vector<Reach> reaches;  // empty if the graph updates nothing
  std::shared_ptr<tune::TargetContext> target_context;
  Planned planned;  // its plan is null while kernels are missing
  Need need = Need::nothing;
};

// What a caller needs to know of a cached plan.
struct Found {
  Planned planned;
  Need need;
  const runtime::Device* device;
};

// Threads may share it.
class PlanCache {
 public:
  // One that has no plan yet, for these sizes and for inputs at these addresses.
  static CachedPlan blank(const ir::Graph& graph, std::span<const std::int64_t> sizes,
                          std::span<void* const> inputs, int threads);

  std::optional<Found> find(std::span<const std::int64_t> sizes, std::span<void* const> inputs,
                            int threads);

  // Of two plans for one key the better stays, or else the earlier, so all threads get the same
  // bits. Returns the one that stays.
  Found insert(CachedPlan made);
  // The same for a key that may have been dropped meanwhile. `need` is the most that is left.
  void improve(const PlanKey& key, const Planned& planned, Need need);

  Need need();
  // Up to `most` with this need and one target context, the most recently used first.
  std::vector<CachedPlan> in_need_of(Need need, std::size_t most);
  // Those that are missing or provisional, even if the background has given up on them.
  std::vector<CachedPlan> untuned();

 private:
  std::mutex mutex_;
  std::list<CachedPlan> plans_;  // the most recently used first
};

}  // namespace rabbet::driver
