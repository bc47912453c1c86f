// Settles which memory each output shares, before any values are merged.
#pragma once

#include "ir/graph.h"

namespace rabbet::passes {

// Makes every output, and every operand of an as_strided or of a call that aliases, a chain of
// views that strides can describe over an input, a store or a call's result. A contiguous store
// goes at the base of a chain, or at a reshape that cannot alias. No later pass changes the memory
// or the strides of these values.
ir::Graph store_outputs(ir::Graph graph);

}  // namespace rabbet::passes
