// One thread's walk along the keys of an online softmax, for one block of rows: which keys come
// next, their weights, and the running totals.
#pragma once

#include <cstddef>

#include "cpu/calls.h"
#include "targets/cpu/product_parameters.h"
#include "targets/cpu/softmax_programs.h"
#include "targets/cpu/tile_code.h"

namespace rabbet::cpu {

class RunningSoftmax {
 public:
  // `next` is the plan of the product that reads the weights, and `routines` are that product's.
  // `workspace` has workspace_bytes(softmax, most_rows).
  RunningSoftmax(const ChainSoftmax& softmax, const ProductPlan& next,
                 const ProductRoutines& routines, const BoundPrograms& programs, Count most_rows,
                 std::byte* workspace);

  static Count workspace_bytes(const ChainSoftmax& softmax, Count most_rows);

  // Starts anew. The rows lie in one row of the mask's blocks.
  void start(Count batch, Range rows);

  // The next step's keys, all of them visited, from this key on. Empty if none is left.
  Range step_from(Count key) const;

  // Turns the link's accumulators, which `scores` names, into weights where they lie. Scales the
  // next product's `results` for the rows whose maximum has grown.
  void weigh(const Tile& scores, const Accumulators& results);

  // Lets a tile of the same rows read the totals.
  void carry_into(Tile& tile) const;

 private:
  BlockState state_at(Count key) const { return states_[key / softmax_.block_keys]; }
  void compute_scores(Tile tile) const;

  const ChainSoftmax& softmax_;
  const ProductRoutines& routines_;
  const BoundPrograms& programs_;
  Count element_bytes_, totals_bytes_;
  std::byte *maxima_, *sums_;
  BlockState* states_;  // of the present row of blocks
};

}  // namespace rabbet::cpu
