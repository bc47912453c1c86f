// Takes the online softmax out of a kernel's programs. A shared routine computes the weights and
// the running totals (kernels/cpu/softmax.h), so generated code has only what differs by kernel.
#pragma once

#include <optional>

#include "ir/kernel.h"
#include "support/refusable.h"

namespace rabbet::cpu {

// What the program of a block mask yields afterwards, as an i32.
enum class BlockState { hidden, masked, plain };

// Makes the last link yield its scores, and numbers `Carried` as Tile::carried does. Returns the
// program of the scores for plain blocks, if the link has work that those do not need.
Refusable<std::optional<ir::Program>> separate_softmax(ir::Kernel& kernel);

}  // namespace rabbet::cpu
