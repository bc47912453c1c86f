// Finds where a chosen kernel would be just as right if one buffer lay in the memory of another.
// This is asked after tuning, so it changes no fusion and no kernel.
#pragma once

#include "fusion/region.h"
#include "target/choice.h"

namespace rabbet::driver {

// Whether the step only loads `read` and only stores `written`, and each point loads only elements
// that it stores itself. Both are buffers of the schedule, of one dtype.
bool may_write_over(const fusion::RegionStep& region, const target::ChoiceStep& step, int written,
                    int read);

}  // namespace rabbet::driver
