#include "targets/cpu/machine.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <vector>

#include "support/fail.h"
#include "targets/cpu/threads.h"

namespace rabbet::cpu {
namespace {

constexpr double wake_microseconds = 2;
constexpr double least_microseconds_per_thread = 6;

#if defined(__x86_64__)
// Clang 14's __builtin_cpu_supports has no name for it.
bool has_avx_vnni() {
  constexpr unsigned feature_bit = 1U << 4;
  std::array<unsigned, 4> words{};
  return __get_cpuid_count(7, 1, words.data(), &words[1], &words[2], &words[3]) != 0 &&
         (words[0] & feature_bit) != 0;
}
#endif

// Widest first. A package for AVX2 should run wherever there is AVX2.
std::vector<Machine> supported_architectures([[maybe_unused]] bool for_package) {
  std::vector<Machine> machines;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    machines.push_back({"avx512", "-march=x86-64-v4", 64, 4,
                        __builtin_cpu_supports("avx512bf16") != 0,
                        __builtin_cpu_supports("avx512vnni") != 0});
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    machines.push_back({"avx2", "-march=x86-64-v3", 32, 2, false, !for_package && has_avx_vnni()});
  }
  machines.push_back({"generic", "", 16, 2});
#else
  machines.push_back({"generic", "", 16, 4});
#endif
  return machines;
}

}  // namespace

Machine describe_machine(const target::TargetOptions& options) {
  std::string names;
  for (Machine& machine : supported_architectures(options.for_package)) {
    if (options.architecture.empty() || options.architecture == machine.architecture) {
      machine.threads = thread_count(options.threads);
      return machine;
    }
    names += (names.empty() ? "" : ", ") + machine.architecture;
  }
  fail("this CPU has no architecture '{}'; it has {}", options.architecture, names);
}

int useful_threads(double serial_microseconds, int available) {
  return static_cast<int>(
      std::clamp<double>(serial_microseconds / least_microseconds_per_thread, 1, available));
}

double shared_microseconds(double serial_microseconds, std::int64_t items, int threads) {
  const double share = static_cast<double>(divide_up(items, threads)) / static_cast<double>(items);
  return launch_microseconds + serial_microseconds * share + (share < 1 ? wake_microseconds : 0);
}

}  // namespace rabbet::cpu
