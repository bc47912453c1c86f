// Goes over the sizes that an operation holds.
#pragma once

#include "ir/graph.h"

namespace rabbet::ir {

void for_each_size(Operation& operation, const SizeVisitor& visit);

}  // namespace rabbet::ir
