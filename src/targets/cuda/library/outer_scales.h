// Takes the scales of whole operands, or of their rows and columns, out of an fp8 product's
// epilogue.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace rabbet::cuda {

struct OuterScales {
  ir::Matrix left, right;  // f32 in memory: one number each, or one for each row and each column
  ir::Kernel rest;         // whose accumulator stands for the scaled product
};

// Nothing unless the program only reads its accumulator multiplied by two such scales.
std::optional<OuterScales> split_outer_scales(const ir::Kernel& kernel);

}  // namespace rabbet::cuda
