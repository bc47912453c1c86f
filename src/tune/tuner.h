// Decides how each region runs: from the caches, by estimate, or by measuring.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusion/region.h"
#include "tune/compilation.h"
#include "tune/decision.h"
#include "tune/reference_planner.h"
#include "tune/shortlist.h"

namespace rabbet::tune {

struct Settings {
  Tune tune = Tune::off;
  Preference preference = Preference::any;
};

// Equal for regions that one decision can serve.
std::string region_key(const fusion::Region& region);

struct KeyedRegion {
  const fusion::Region* region;
  std::string key;
};

// Everything is compiled in one batch, unless a region is left with no choice that works and must
// try others. Throws Error if it runs out of them.
std::vector<std::shared_ptr<const Decision>> decide(std::span<const KeyedRegion> regions,
                                                    const Settings& settings,
                                                    const ReferencePlanner& planner,
                                                    Compilation& compilation);

// What `decide` would compile with tuning off.
std::vector<target::Source> sources_by_estimate(std::span<const KeyedRegion> regions,
                                                Preference preference, Compilation& compilation);

}  // namespace rabbet::tune
