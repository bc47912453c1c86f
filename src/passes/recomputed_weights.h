// Finds the weights of a softmax that are computed again from its scores and its row statistics, as
// in attention's backward pass, and the products that read them.
//
// They are exp(x - c), or pointwise work on that, where x comes from a 16-bit product with a short
// K and c does not. A softmax that takes its own maximum is none of these.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace rabbet::passes {

struct WeightsReader {
  ir::NodeId product;
  bool is_right;            // which operand the weights are
  bool sums_rows;           // of the scores, and not their columns
  ir::ValueId exponential;  // that the weights are made of
  Size width;               // of the other operand, across K
};

class RecomputedWeights {
 public:
  explicit RecomputedWeights(const ir::Graph& graph);

  const std::vector<WeightsReader>& readers() const { return readers_; }

  // Whether the value is a product's result that goes into the weights of some reader.
  bool gives_scores(ir::ValueId value) const {
    return value < std::ssize(gives_scores_) && gives_scores_[value];
  }

 private:
  std::vector<WeightsReader> readers_;
  std::vector<bool> gives_scores_;
};

}  // namespace rabbet::passes
