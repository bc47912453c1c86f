// Writing graphs as a package that runs at every size in a range (docs/export.md).
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rabbet/graph.h"
#include "rabbet/package.h"

namespace rabbet {

// Each Size in these structs is a number or a formula over the package's sizes, in which
// `Size::variable(i, example)` is the one with the range `sizes[i]`.
struct ExportedInput {
  std::string name;
  DType dtype;
  Shape shape;
};

struct PackageInterface {
  // Each extent of an input is fixed, or `a * size + b`. Each size is in one such extent at least.
  std::vector<SizeRange> sizes;
  std::vector<ExportedInput> inputs;
  std::vector<std::string> output_names;
};

// A graph that gives the package's outputs at some of its sizes, or at all. Each output is a
// contiguous `store`. It has no calls and no updates.
struct ExportedGraph {
  const Graph& graph;
  std::vector<std::string> inputs;  // for each of its own, the name of an input or of a weight
  std::vector<Size> variables;      // the value of each of its size variables
  std::vector<Size> conditions;     // it is right wherever none of these is 0
};

class Exporter {
 public:
  // CPU kernels are planned for `host.threads`. Throws Error if the ranges hold too many sizes.
  Exporter(PackageInterface interface, Options options, Host host = {});

  // Sizes that no graph serves yet, if there are any.
  std::optional<std::vector<std::int64_t>> missing_sizes() const;

  // Cuts the graph into regions at all the missing sizes where its conditions hold.
  void add(const ExportedGraph& graph);

  // Tunes and compiles, and writes a file that appears whole or not at all. The weights are in the
  // host's memory. Throws Error if any sizes are missing, or have no plan.
  void write(const std::filesystem::path& path, const Tensors& weights,
             const std::map<std::string, std::string>& metadata = {});

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace rabbet
