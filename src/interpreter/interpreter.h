// Evaluates a graph in float64, one node at a time: the reference that all else is checked against.
//
// Floats are rounded only by `cast`, for a comparison, and by a `convert` that must lose something:
// into fp8, or from f64 or an integer to fp32 precision. Constants other than f64 have that too.
#pragma once

#include <functional>
#include <vector>

#include "interpreter/tensor.h"
#include "ir/graph.h"

namespace rabbet::interpreter {

struct Results {
  std::vector<Tensor> outputs;
  std::vector<Tensor> inputs;  // after the graph's updates
};

using CallHandler =
    std::function<std::vector<Tensor>(const ir::Call& call, const std::vector<Tensor>& operands)>;

// Sizes have their present values. Throws IndexError and ZeroDivisionError as a compiled program
// would, and Error if the inputs do not fit or there is a call but no handler.
Results interpret(const ir::Graph& graph, std::vector<Tensor> inputs,
                  const CallHandler& handler = {});

// random_tensor for each of the graph's inputs.
std::vector<Tensor> random_inputs(const ir::Graph& graph, std::uint64_t seed,
                                  std::int64_t integer_limit = 2);

}  // namespace rabbet::interpreter
