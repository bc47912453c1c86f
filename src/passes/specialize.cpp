#include "passes/specialize.h"

#include "ir/sizes.h"
#include "ir/verify.h"
#include "support/fail.h"

namespace rabbet::passes {
namespace {

ir::Graph with_sizes(const ir::Graph& graph, const ir::SizeVisitor& set,
                     std::span<const int> alignments) {
  expect(alignments.empty() || alignments.size() == graph.inputs().size(),
         "there is an alignment for each input");

  ir::Graph result;
  result.origins = graph.origins;
  result.outputs = graph.outputs;
  result.updates = graph.updates;
  for (const ir::Node& node : graph.nodes()) {
    ir::Operation operation = node.operation;
    ir::for_each_size(operation, set);
    auto* input = std::get_if<ir::Input>(&operation);
    if (input != nullptr && !alignments.empty()) {
      input->alignment = alignments[result.inputs().size()];
    }
    result.add(std::move(operation), node.operands, node.origin);
  }
  ir::verify(result);
  return result;
}

}  // namespace

ir::Graph specialize(const ir::Graph& graph, std::span<const std::int64_t> sizes,
                     std::span<const int> alignments) {
  if (sizes.size() != graph.size_variables.size()) {
    fail("the graph has {} size variables, but {} sizes were given", graph.size_variables.size(),
         sizes.size());
  }
  const auto set = [&](Size& size) { size = size.specialized(sizes); };
  return with_sizes(graph, set, alignments);
}

ir::Graph specialize(const ir::Graph& graph, const SizeTrace& trace,
                     std::span<const int> alignments) {
  const auto set = [&](Size& size) { size = trace.follow(size); };
  return with_sizes(graph, set, alignments);
}

}  // namespace rabbet::passes
