// Recognises index tensors that are only arithmetic on positions, and so need no load or check.
#pragma once

#include <optional>

#include "fusion/tasks.h"
#include "ir/index.h"

namespace rabbet::fusion {

// The element `at` of an i64 value, if it is made of iotas and constants that are not negative.
std::optional<ir::Index> static_index(const TaskGraph& tasks, ir::ValueId value,
                                      const ir::Coordinates& at);

}  // namespace rabbet::fusion
