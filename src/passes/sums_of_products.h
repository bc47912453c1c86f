// Finds the products whose results are only added to one another.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace rabbet::passes {

// Follows each product's result through reshapes, promotions and additions that alone read it.
class ProductTerms {
 public:
  explicit ProductTerms(const ir::Graph& graph);

  // The products that the value is a sum of, with other terms, if only one node reads it.
  const std::vector<ir::NodeId>& of(ir::ValueId value) const { return terms_[value]; }

  // For each node, whether it is a product that meets another in such a sum.
  const std::vector<bool>& summed() const { return summed_; }

 private:
  std::vector<std::vector<ir::NodeId>> terms_;
  std::vector<bool> summed_;
};

}  // namespace rabbet::passes
