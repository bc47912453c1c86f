// Folds a loop's flat row into the [batch, rows, columns] space that suits its accesses.
#pragma once

#include "fusion/group.h"
#include "ir/kernel.h"

namespace rabbet::fusion {

// A reduction runs along the columns or the rows. Otherwise a row ends where the first access
// stops being linear, and the rows follow a transposed access if there is one.
void fold_space(ir::Program& program, const std::optional<ReducedDigit>& reduced);

}  // namespace rabbet::fusion
