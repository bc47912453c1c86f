// Packs scratch buffers into one block of memory, by their lifetimes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rabbet::runtime {

inline constexpr std::int64_t arena_alignment = 256;

// Memory that is in use from one step to another, both included.
struct Lifetime {
  std::int64_t bytes;
  int first_step, last_step;
};

struct Arena {
  std::vector<std::int64_t> offsets;  // in bytes, each a multiple of arena_alignment
  std::int64_t bytes = 0;
};

Arena plan_arena(std::span<const Lifetime> lifetimes);

}  // namespace rabbet::runtime
