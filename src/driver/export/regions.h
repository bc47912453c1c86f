// The distinct regions of all a package's schedules, and the variants that run each at its sizes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "driver/export/draft.h"
#include "fusion/region.h"
#include "package/traced_formulas.h"
#include "tune/decision.h"

namespace rabbet::driver {

class ExportedRegions {
 public:
  explicit ExportedRegions(Draft& draft) : draft_(draft) {}

  // Notes that the region runs at these sizes, and returns its number.
  int add(const fusion::Region& region, const package::TracedFormulas& traced,
          const package::SizeSet& sizes);

  // Tunes, and fills in the draft's regions and kernels. Their code lives as long as this.
  void plan_variants();

 private:
  struct Entry {
    fusion::Region region;
    std::vector<package::FormulaId> formulas;  // of its varying sizes, in the order of their visits
    package::FormulaId elements;               // of all its tensors whose shapes vary
    package::SizeSet missing;
    // The largest of the missing sizes, which are served first, and what tells them from the rest.
    package::SizeSet band;
    std::vector<package::FormulaId> band_conditions;
  };

  struct TracedChoice {
    std::unique_ptr<SizeTrace> trace;
    target::Choice choice;
    std::vector<target::Generated> generated;  // for each of its steps
    package::TracedFormulas formulas;
    std::vector<package::FormulaId> conditions;  // those that tell `served` within the band
    package::SizeSet served;
  };

  fusion::Region region_at(const Entry& entry, std::span<const Size> sizes) const;
  void start_band(Entry& entry);
  void add_variant(int number, const package::Sizes& sizes, const tune::Decision& decision);
  TracedChoice trace_best_choice(const Entry& entry, const package::Sizes& sizes,
                                 const tune::Decision& decision);
  // Nothing if the choice is not legal for the upper bounds of its sizes.
  std::optional<TracedChoice> trace_choice(const Entry& entry, const package::Sizes& sizes,
                                           const target::Choice& choice);
  package::Variant variant_of(const TracedChoice& traced);
  int kernel_number(const target::Source& source);
  void compile_kernels();

  Draft& draft_;
  std::vector<Entry> entries_;
  std::map<std::string, int> numbers_;  // by their text and formulas
  std::vector<target::Source> sources_;
  std::map<std::string, int> kernel_numbers_;  // by their sources' keys
  std::vector<std::shared_ptr<target::Binary>> binaries_;
};

}  // namespace rabbet::driver
