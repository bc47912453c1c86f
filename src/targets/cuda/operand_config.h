// What the Configs of both GEMMs say about the operands' types and the scales of their blocks.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace rabbet::cuda {

// The Config's `Element`, `RightElement`, `scaled` and any `LeftScales`.
std::string operand_config(const ir::Kernel& kernel);

// The `RightScales` of one of its parts; empty for a product without scales.
std::string right_scales_config(const ir::Kernel& kernel, std::size_t part);

// The width of each program: 1 for scales, and otherwise `width`.
std::vector<int> program_widths(const ir::Kernel& kernel, int width);

// How many consecutive columns share every scale of the part: a power of two up to 128.
int columns_sharing_scales(const ir::Part& part);

}  // namespace rabbet::cuda
