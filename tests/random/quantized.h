// The start of a random program: products of i8 or fp8, or with weights that are dequantized.
#pragma once

#include "random/draft.h"

namespace rabbet::random {

void quantized_products(Draft& d);

}  // namespace rabbet::random
