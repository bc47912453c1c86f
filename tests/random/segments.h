// Random segmented products, whose ends may fall, repeat or lie outside the matrix.
#pragma once

#include "random/draft.h"

namespace rabbet::random {

// Adds a segmented product of new inputs, and keeps its result.
void segmented_product(Draft& d);

}  // namespace rabbet::random
