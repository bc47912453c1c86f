// Random programs made of what real ones are made of: products, and what stands around them.
#pragma once

#include <cstdint>

#include "ir/graph.h"
#include "random/draft.h"

namespace rabbet::random {

// The same seed and profile give the same graph.
ir::Graph generate(std::uint64_t seed, const Profile& profile);

}  // namespace rabbet::random
