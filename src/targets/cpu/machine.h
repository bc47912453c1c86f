// The processor that kernels are made for, and the rates that the cost models assume of it.
#pragma once

#include <cstdint>
#include <string>

#include "ir/products.h"
#include "target/target.h"

namespace rabbet::cpu {

struct Machine {
  std::string architecture;   // "avx512", "avx2" or "generic"
  std::string compiler_flag;  // selects that architecture; empty for the compiler's default
  int vector_bytes;
  int tile_vectors;      // across a product's register tile
  bool multiplies_bf16;  // in hardware, with AVX512-BF16
  bool multiplies_i8;    // in hardware, with AVX512-VNNI or AVX-VNNI
  int threads;

  // Elements in one vector of the type that products of this dtype are summed in.
  int lanes(DType dtype) const { return vector_bytes / byte_size(ir::accumulator_type(dtype)); }
  // The columns of a register tile.
  int panel_width(DType dtype) const { return lanes(dtype) * tile_vectors; }
};

Machine describe_machine(const target::TargetOptions& options);

// Of one core of a typical server.
inline constexpr double cycles_per_microsecond = 1800;
inline constexpr double memory_bytes_per_cycle = 5;
inline constexpr double launch_microseconds = 0.3;

// How many threads pay for themselves on work that takes one thread this long.
int useful_threads(double serial_microseconds, int available);

// The time for `work items` equal work items that would take one thread this long in all.
double shared_microseconds(double serial_microseconds, std::int64_t items, int threads);

inline std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

inline std::int64_t round_up(std::int64_t a, std::int64_t multiple) {
  return divide_up(a, multiple) * multiple;
}

// The size of the blocks when `extent` is cut into at most `pieces`, at multiples of `unit`.
inline std::int64_t block_size(std::int64_t extent, std::int64_t pieces, std::int64_t unit) {
  return round_up(divide_up(extent, pieces), unit);
}

}  // namespace rabbet::cpu
