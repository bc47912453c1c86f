// Products that are only added up, and so can share one accumulator.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace rabbet::ir {

inline constexpr std::size_t most_side_products = 5;

// Whether a product with this left operand gains from being a term of such a sum. One with few rows
// takes as long as reading its weights, whatever becomes of its result.
bool can_be_summed(const Type& left);

// The program of a kernel with one part, in which accumulator 0 stands for the sum of the first
// product and the side products. Nothing if the program reads one other than to add it to the rest.
std::optional<Program> with_summed_accumulator(const Kernel& kernel);

}  // namespace rabbet::ir
