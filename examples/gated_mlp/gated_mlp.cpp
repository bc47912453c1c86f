// A gated MLP, down(silu(gate(x)) * up(x)), compiled for the CPU and run on this program's memory.
#include <rabbet/compile.h>

#include <array>
#include <cmath>
#include <iostream>
#include <vector>

constexpr std::int64_t width = 128;
constexpr std::int64_t hidden = 256;

rabbet::Graph gated_mlp() {
  using rabbet::DType;
  rabbet::Graph graph;
  const auto x = graph.input("x", DType::f32, {graph.size_variable("tokens", 64), width});
  const auto gate = graph.linear(x, graph.input("gate", DType::f32, {hidden, width}));
  const auto up = graph.linear(x, graph.input("up", DType::f32, {hidden, width}));
  const auto down = graph.input("down", DType::f32, {width, hidden});
  graph.output(graph.store(graph.linear(graph.mul(graph.silu(gate), up), down)));
  return graph;
}

int main() try {
  const rabbet::Function function(gated_mlp(), {.target = "cpu"});

  constexpr std::int64_t tokens = 48;
  std::vector<float> x(tokens * width, 1.0F);
  std::vector<float> gate(hidden * width, 1.0F / width);
  std::vector<float> up(hidden * width, 2.0F / width);
  std::vector<float> down(width * hidden, 1.0F / hidden);
  const std::array<void*, 4> inputs{x.data(), gate.data(), up.data(), down.data()};

  const auto executable = function.plan(std::array{tokens}, inputs);
  std::cout << executable->report().to_text();

  // The one stored output is the one tensor in executable->allocations().
  std::vector<float> y(tokens * width);
  const std::array<void*, 1> allocations{y.data()};
  executable->run({.inputs = inputs, .allocations = allocations});

  const double expected = 2 / (1 + std::exp(-1.0));
  std::cout << "y = " << y.back() << ", and 2 * silu(1) = " << expected << '\n';
  return std::abs(y.back() - expected) < 1e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
