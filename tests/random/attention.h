// Random attentions: any heads, lengths and strides, with masks and programs on the scores.
#pragma once

#include "random/draft.h"

namespace rabbet::random {

// Adds an attention of new inputs, and keeps its results.
void attention(Draft& d);

}  // namespace rabbet::random
