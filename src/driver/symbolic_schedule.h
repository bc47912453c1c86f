// A graph after its passes and cut into regions, for all the sizes at which it is cut the same way.
//
// That work grows with a model's layers, and a growing cache brings a new size with every token.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "driver/dump.h"
#include "fusion/region.h"
#include "passes/pipeline.h"
#include "support/size_trace.h"

namespace rabbet::driver {

// All that a plan assumes about a call.
struct Signature {
  std::span<const std::int64_t> sizes;  // one for each size variable
  std::span<const int> alignments;      // of each input; empty keeps those in the graph
  bool inputs_overlap = false;          // an updated input may share memory with another
};

// Numbers the distinct regions in the order in which they first appear. A call has -1.
// `values` are those of the schedule's trace, if it has one.
std::vector<int> number_regions(const fusion::Schedule& schedule,
                                const SizeTrace::Values& values = {});

class SymbolicSchedule {
 public:
  SymbolicSchedule(const ir::Graph& source, const Signature& signature,
                   const passes::PassOptions& options, const std::vector<ir::Form>& forms = {},
                   bool dumps = true);

  // Nothing if the passes or the cutting would go another way there. A step that repeats an
  // earlier region has only its bindings.
  std::optional<fusion::Schedule> schedule_for(const Signature& signature) const;

  // For their calls and origins. Their sizes are those that the symbolic schedule was made for.
  const ir::Graph& graph() const { return graph_; }
  const fusion::Schedule& whole_schedule() const { return schedule_; }

  // It gave the sizes of those two, and holds the conditions under which they are right.
  const SizeTrace& trace() const { return trace_; }

  const std::vector<int>& region_of_step() const { return region_of_step_; }
  const Dump& dump() const { return dump_; }

 private:
  void tie_equal_regions();

  SizeTrace trace_;
  std::vector<int> alignments_;
  bool inputs_overlap_;
  Dump dump_;
  ir::Graph graph_;
  fusion::Schedule schedule_;
  std::vector<int> region_of_step_;
};

struct Scheduled {
  std::shared_ptr<const SymbolicSchedule> symbolic;
  fusion::Schedule schedule;
};

// The recently used symbolic schedules of one graph under one set of options and forms. Threads may
// share it.
class ScheduleCache {
 public:
  // `dumps` says whether the graph, its tasks and its schedule go to RABBET_DUMP_DIR.
  explicit ScheduleCache(bool dumps = true) : dumps_(dumps) {}

  Scheduled schedule(const ir::Graph& source, const Signature& signature,
                     const passes::PassOptions& options, const std::vector<ir::Form>& forms = {});

 private:
  bool dumps_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const SymbolicSchedule>> recent_;  // the most recently used first
};

}  // namespace rabbet::driver
