// What planning needs to know about a SYCL device, and the cost model.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rabbet::sycl {

inline constexpr int subgroup_size = 16;
// Of the matrix units over one multiply-add for each lane. It only has to put them first.
inline constexpr double matrix_speed_up = 16;

struct Machine {
  std::string architecture;  // "cpu", "pvc", "bmg", or "gpu" for any other
  int compute_units;         // cores of a CPU, vector engines of a GPU
  std::int64_t local_bytes;  // for one work-group

  bool is_cpu() const { return architecture == "cpu"; }
  bool has_matrix_units() const { return architecture == "pvc" || architecture == "bmg"; }
  // The work-items that keep it busy.
  std::int64_t filling_items() const;
};

// For planning without the GPU. Throws Error with the known names.
Machine typical_machine(std::string_view architecture);

struct Work {
  double bytes = 0;
  double steps = 0;  // of all work-items together, each about a multiply-add
  double items = 0;
};

// Only good enough to rank the ways of doing one thing: no figure in it was measured on a GPU.
double estimate_microseconds(const Work& work, const Machine& machine);

}  // namespace rabbet::sycl
