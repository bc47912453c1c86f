#include "driver/in_place.h"

#include <algorithm>
#include <vector>

#include "emit/emit.h"
#include "support/contains.h"

namespace rabbet::driver {
namespace {

// Whether each point is run once, with its loads before its stores. A library makes no such
// promise, and a link may evaluate a block again.
bool loads_before_storing(const target::ChoiceStep& step, const ir::Program& program) {
  const ir::Kernel& kernel = *step.kernel;
  if (step.candidate.kind == target::StepKind::library || !kernel.links.empty()) {
    return false;
  }
  const bool has_segments = kernel.product && kernel.product->segments;
  const bool has_own_skeleton = ir::has<ir::scalar::Scan>(program) || ir::summed_rows(program) > 0;
  return !has_segments && !has_own_skeleton && emit::sweep_count(program) == 1;
}

// For each access, whether every point makes it, at an offset that follows from the coordinates.
std::vector<bool> plain_accesses(const ir::Program& program) {
  const std::vector<bool> per_group = ir::same_across_group(program);
  std::vector<bool> is_plain(program.accesses.size());
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    if (const auto* load = program.instructions[i].as<ir::scalar::Load>()) {
      is_plain[load->access] =
          !per_group[i] && ir::is_static(program.accesses[load->access].offset);
    } else if (const auto* store = program.instructions[i].as<ir::scalar::Store>()) {
      is_plain[store->access] = !store->per_group && !store->accumulate &&
                                store->summed_rows == 0 &&
                                ir::is_static(program.accesses[store->access].offset);
    }
  }
  return is_plain;
}

}  // namespace

bool may_write_over(const fusion::RegionStep& region, const target::ChoiceStep& step, int written,
                    int read) {
  // Null for a buffer of the kernel that lies in neither.
  const auto placement_of = [&](int kernel_buffer) -> const fusion::Placement* {
    const int binding = step.buffers[kernel_buffer];
    if (binding >= std::ssize(region.bindings)) {
      return nullptr;
    }
    const fusion::Placement& placement = region.bindings[binding];
    return placement.buffer == written || placement.buffer == read ? &placement : nullptr;
  };
  for (const ir::Operand* operand : ir::operands_of(*step.kernel)) {
    const auto* matrix = operand->as<ir::Matrix>();
    if (matrix != nullptr && placement_of(matrix->buffer) != nullptr) {
      return false;
    }
  }

  bool is_stored = false;
  for (const ir::Program* program : ir::programs_of(*step.kernel)) {
    const auto is_concerned = [&](const ir::Access& access) {
      return placement_of(access.buffer) != nullptr;
    };
    if (std::ranges::none_of(program->accesses, is_concerned)) {
      continue;
    }
    const std::vector<bool> is_plain = plain_accesses(*program);
    std::vector<ir::Index> loads;
    std::vector<ir::Index> stores;
    for (std::size_t i = 0; i < program->accesses.size(); ++i) {
      const ir::Access& access = program->accesses[i];
      if (const fusion::Placement* placement = placement_of(access.buffer)) {
        if (!is_plain[i] || access.is_store != (placement->buffer == written)) {
          return false;
        }
        (access.is_store ? stores : loads).push_back(access.offset + placement->layout.offset);
      }
    }
    const auto is_overwritten = [&](const ir::Index& load) { return contains(stores, load); };
    if (!std::ranges::all_of(loads, is_overwritten) || !loads_before_storing(step, *program)) {
      return false;
    }
    is_stored = true;
  }
  return is_stored;
}

}  // namespace rabbet::driver
