// Puts a kernel's programs into one of the skeletons of kernels/cuda, and launches the result.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "emit/emit.h"
#include "target/target.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/loaded_kernel.h"

namespace rabbet::cuda {

// For the header "cuda/<name>.h", which defines `<name>::run<Config>(Programs{}, arguments)`.
struct SkeletonUse {
  std::string name;
  std::string config;  // the members of Config, but for `threads` and `cluster`
  emit::EmitOptions emit;
  BlockShape shape;
  int resident_blocks = 1;  // on each multiprocessor, which limits a thread's registers
  Size blocks = 0;
  // If there are any, `run` also takes these words, as its header's struct Operands.
  std::vector<Size> operands;
};

// One line of a Config.
std::string config_line(std::string_view name, std::int64_t value);
std::string config_flag(std::string_view name, bool value);

target::Generated generate(const ir::Kernel& kernel, const SkeletonUse& use);

inline constexpr const char* skeleton_launch_kind = "cuda_kernel";
// As Target::load, for that kind.
std::shared_ptr<runtime::Launch> load_skeleton(const Description& parameters,
                                               const target::Binary& binary, const Gpu& gpu);

inline std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

// The least power of two that is not below `value`.
std::int64_t power_of_two_from(std::int64_t value);

}  // namespace rabbet::cuda
