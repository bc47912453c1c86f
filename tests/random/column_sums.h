// Random sums of columns whose terms follow from a reduction of rows, as in a norm's gradient.
#pragma once

#include "random/draft.h"

namespace rabbet::random {

// Adds such sums of new inputs, and keeps them and their terms.
void column_sums(Draft& d);

}  // namespace rabbet::random
