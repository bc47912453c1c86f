// Building a tensor program.
//
//   rabbet::Graph graph;
//   auto x = graph.input("x", DType::f32, {8, 64});
//   auto w = graph.input("w", DType::f32, {32, 64});
//   graph.output(graph.gelu(graph.linear(x, w)));
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rabbet/builder.h"

namespace rabbet {

// The longest text that Graph::from_text reads.
inline constexpr std::size_t max_text_bytes = std::size_t{64} << 20;

// A tensor in a graph. Cheap to copy.
class Value {
 public:
  Value() = default;  // belongs to no graph, so using it is an error

  DType dtype() const;
  Shape shape() const;
  int rank() const;
  int id() const { return id_; }

  bool operator==(const Value&) const = default;

 private:
  friend struct ir::Handles;

  std::shared_ptr<const ir::Graph> graph_;
  int id_ = -1;
};

// The operations are in rabbet/builder.h.
class Graph : public BasicBuilder<Value> {
 public:
  Graph();
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) noexcept = default;

  // A size that each plan gives a value. Variables are numbered in the order of these calls.
  Size size_variable(std::string name, std::int64_t example);
  std::vector<std::string> size_names() const;
  std::vector<std::int64_t> example_sizes() const;

  // Where the nodes added from now on came from, such as "aten.addmm", "model.py:41 in forward".
  void set_origin(std::string op, std::string source);

  // An output that is a view of an input, a store or a call's result shares its memory.
  void output(Value value);
  // When the graph has run, `input` holds `value`. Every node reads inputs as they were before.
  void update(Value input, Value value);

  std::vector<Value> inputs() const;
  std::vector<Value> outputs() const;
  std::string input_name(int index) const;
  TensorSpec input_spec(int index) const;

  std::string to_text() const;
  // Errors begin with `file_name:line:column`.
  static Graph from_text(std::string_view text, std::string_view file_name = "<text>");

  // For the compiler itself.
  explicit Graph(ir::Graph graph);
  const ir::Graph& ir() const { return *owned_; }

 private:
  friend struct ir::Handles;

  explicit Graph(std::shared_ptr<ir::Graph> graph);

  std::shared_ptr<ir::Graph> owned_;
};

}  // namespace rabbet
