// What a compilation decided, and why.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rabbet {

// The part of the user's program that something came from.
struct Provenance {
  std::vector<std::string> ops;    // such as "aten.addmm"
  std::vector<std::string> lines;  // such as "model.py:41 in forward"
  bool operator==(const Provenance&) const = default;
};

struct StepReport {
  std::string kind;  // "template", "loop", "library" or "host"
  std::string name;  // of the kernel or the call
  Provenance from;
  std::vector<std::string> outputs;    // such as "bf16[8, 64]"
  std::string reason;                  // why it only copies, or is left to the host
  std::optional<int> region;           // in Report::regions; none for a host call
  std::vector<int> reads;              // the earlier steps whose results it reads
  std::vector<int> sources;            // in Report::sources
  std::optional<double> microseconds;  // of a host call, if the host has timed it
};

struct ChoiceReport {
  std::string name;
  std::string kind;                    // of its main step
  std::optional<double> microseconds;  // if it was measured, now or earlier
  double estimated_microseconds = 0;
  bool chosen = false;
  std::string rejected;  // the reason, if it was
};

// Equal regions of one graph appear once.
struct RegionReport {
  Provenance from;
  int count = 1;
  std::vector<ChoiceReport> choices;
};

// A fusion that was not made.
struct RefusalReport {
  Provenance from;
  std::string reason;
};

// The generated code of one kernel.
struct SourceReport {
  std::string name;
  std::string text;
};

struct Report {
  std::vector<StepReport> steps;  // in the order in which they run
  std::vector<RegionReport> regions;
  std::vector<RefusalReport> refusals;
  std::vector<SourceReport> sources;
  std::vector<int> sibling_groups;  // the size of each
  std::int64_t arena_bytes = 0;
  // Work done for this plan rather than found in a cache.
  int kernels_compiled = 0;
  int choices_measured = 0;
  double planning_seconds = 0;
  // If the host says: the inputs with sizes that may differ in another call, such as "f32[8*, 64]".
  std::vector<std::string> varying_inputs;

  // Appends the report of a graph that runs after this one.
  Report& operator+=(const Report& later);

  std::string to_json() const;
  // A table for a terminal, in which repeated layers fold into one row.
  std::string to_text() const;
  // One self-contained page. Graphviz's `dot` lays out its graph.
  std::string to_html() const;
};

}  // namespace rabbet
