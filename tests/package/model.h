// A graph with random weights, exported and compared with the interpreter.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "rabbet/export.h"

namespace rabbet::test {

// The graph's size variables are the package's sizes. Its first `input_count` inputs are the
// package's, and the others are weights. Outputs are named "0", "1" and so on.
struct Model {
  Graph graph;
  int input_count;
  std::vector<SizeRange> sizes;

  void output(Value value) { graph.output(graph.store(value)); }

  PackageInterface interface() const;
  ExportedGraph exported() const;
  Tensors weights() const;
  void write(const std::filesystem::path& path, const Options& options,
             const Host& host = {}) const;

  Tensors inputs_at(const std::vector<std::int64_t>& sizes) const;
  // The largest error may be `tolerance` times an output's largest magnitude.
  void check(const Package& package, const Tensors& weights, const std::vector<std::int64_t>& sizes,
             double tolerance, const Host& host = {}) const;
};

// Embeds `tokens`, of [batch, length], and runs causal attention and a small MLP. The graph has the
// variables that the sizes use.
void add_decoder(Model& model, DType dtype, const Size& batch, const Size& length);

}  // namespace rabbet::test
