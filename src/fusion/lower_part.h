// Turns one part of a group into a scalar program, by pulling each stored element through the
// views and maps that lead to it. That is also the proof that the members can share a kernel: it
// is refused if one of them reads another where that one is not being computed.
#pragma once

#include <functional>

#include "fusion/group.h"
#include "ir/kernel.h"
#include "support/refusable.h"

namespace rabbet::fusion {

struct LoweringContext {
  const TaskGraph& tasks;
  std::function<bool(int task)> is_in_group;
  std::function<bool(int task)> is_stored;
  std::function<bool(int task)> is_inlined;
};

// The program has the part's own space and no grouping yet, and its accesses name the task
// graph's buffers.
Refusable<ir::Program> lower_part(const GroupPart& part, const LoweringContext& context);

// `lower_part` for a link, whose program yields the left `operands` of the next products.
Refusable<ir::Program> lower_link(const GroupPart& link, const std::vector<ir::ValueId>& operands,
                                  const LoweringContext& context);

// The operand program that computes an operand of a product.
Refusable<ir::Program> lower_operand(ir::ValueId operand, const LoweringContext& context);

}  // namespace rabbet::fusion
