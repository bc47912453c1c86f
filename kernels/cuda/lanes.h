// The values of a run, with their functions marked as device code.
#pragma once

#define RABBET_FUNCTION __device__ __forceinline__

#include "common/gpu/lanes.h"
