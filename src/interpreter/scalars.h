// What the scalar operations mean, and how each dtype rounds and is encoded.
#pragma once

#include <cstdint>

#include "rabbet/dtype.h"
#include "rabbet/operations.h"

namespace rabbet::interpreter {

// To nearest, ties to even; the narrow floats by way of f32, as in PyTorch. What is too large
// becomes infinite, except in f8e4m3, which has no infinity and saturates at 448.
double round_to(DType dtype, double value);

// Wraps around; any number but 0 is true.
std::int64_t wrap_to(DType dtype, std::int64_t value);

// For the floats of fewer than 32 bits.
std::uint16_t encode_narrow(DType dtype, double value);
double decode_narrow(DType dtype, std::uint16_t bits);

// For operations that give their operands' dtype. One with a single operand ignores `b`.
double apply_to_floats(MapOp op, double a, double b);
std::int64_t apply_to_integers(MapOp op, DType dtype, std::int64_t a, std::int64_t b);

}  // namespace rabbet::interpreter
