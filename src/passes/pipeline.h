// The passes that run between specialisation and the forming of regions, in their order.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/graph.h"

namespace rabbet::passes {

struct PassOptions {
  int sibling_limit = 4;
  bool block_masks = false;       // whether kernels may skip what a mask hides
  bool wide_block_masks = false;  // and may do so in products of more than 16 bits too
  bool side_products = false;  // whether kernels add up products, and run attention's backward pass
  bool column_sums = false;    // whether a loop kernel that reduces rows can sum its columns too
  std::int64_t chunked_columns = 0;  // as in the public Options
};

// Move the graph in: a pass with nothing to do hands it back untouched.
struct Pass {
  std::string_view name;
  ir::Graph (*run)(ir::Graph graph, const PassOptions& options);
};

// The passes in order. They take a graph from `specialize`, and leave one that
// `fusion::form_regions` accepts.
std::span<const Pass> pipeline();

// Throws Error with the known names if there is no such pass.
const Pass& pass_named(std::string_view name);

// Runs every pass of the pipeline.
ir::Graph run_pipeline(ir::Graph graph, const PassOptions& options = {});

}  // namespace rabbet::passes
