// What a program should give, and how far a correct kernel may be from that.
#pragma once

#include <vector>

#include "interpreter/tensor.h"
#include "ir/graph.h"

namespace rabbet::random {

// The tolerance is measured, not guessed: the program runs in float64, with every value rounded to
// its dtype, and with only its outputs rounded. A kernel may stray a few times as far as those do.
// Where they agree, as on exact values, only the error of f32 functions is allowed.
class Expectation {
 public:
  Expectation(const ir::Graph& graph, const std::vector<interpreter::Tensor>& inputs);

  // Takes the graph's outputs, then its inputs after the updates. Throws Error that describes the
  // first element that is wrong.
  void check(const std::vector<interpreter::Tensor>& actual) const;

 private:
  std::vector<interpreter::Tensor> tensors_;
  std::vector<double> tolerances_;
};

}  // namespace rabbet::random
