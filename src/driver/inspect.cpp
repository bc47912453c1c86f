#include "rabbet/inspect.h"

#include "passes/pipeline.h"
#include "passes/specialize.h"

namespace rabbet {

std::string_view version() {
  return RABBET_VERSION;
}

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const passes::Pass& pass : passes::pipeline()) {
    names.emplace_back(pass.name);
  }
  return names;
}

Graph run_passes(const Graph& graph, std::span<const std::int64_t> sizes,
                 std::span<const std::string> names, const Options& options) {
  ir::Graph result = passes::specialize(graph.ir(), sizes);
  for (const std::string& name : names) {
    result = passes::pass_named(name).run(std::move(result), {options.sibling_limit});
  }
  return Graph(std::move(result));
}

}  // namespace rabbet
