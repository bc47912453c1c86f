// Turns a graph into the schedules of a package.
#pragma once

#include "driver/export/draft.h"
#include "driver/export/regions.h"
#include "rabbet/export.h"

namespace rabbet::driver {

// Adds as many schedules as it takes to serve the `missing` sizes at which the graph is right, and
// takes those sizes out.
void add_schedules(const ExportedGraph& graph, const PackageInterface& interface,
                   package::SizeSet& missing, ExportedRegions& regions, Draft& draft);

}  // namespace rabbet::driver
