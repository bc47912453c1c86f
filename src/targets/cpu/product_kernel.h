// Rabbet's own products: shared multiplication routines, with the kernel's programs as epilogues.
#pragma once

#include "target/target.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

// One for each blocking in the catalogue. All have the same sources.
std::vector<target::Candidate> product_candidates(const target::KernelPtr& kernel,
                                                  const Machine& machine);

}  // namespace rabbet::cpu
