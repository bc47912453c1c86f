// Turns a softmax between two products into an online one, which needs no whole row at once.
//
// The link must yield exp(x - c) times values that are the same along the row, as c is. With m the
// running maximum of x, exp(x - c) = exp(x - m) * exp(m - c). So the link yields exp(x - m), and
// all the rest is applied to the next product's results. That covers softmax however it is written,
// with zeros for a masked row or with a sink in its sum.
//
// Where a boolean that is loaded for whole blocks makes x minus infinity, it becomes a block mask.
#pragma once

#include <optional>

#include "ir/kernel.h"
#include "support/refusable.h"

namespace rabbet::fusion {

// Rewrites the kernel's last link and its one part, or leaves the kernel as it is and says why.
std::optional<Refused> make_softmax_online(ir::Kernel& kernel);

}  // namespace rabbet::fusion
