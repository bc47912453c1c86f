// Runs the matrix-unit kernel on the SYCL CPU device, which has no such units.
#pragma once

#include <memory>
#include <string>

#include "target/target.h"

namespace rabbet::test {

struct StandInOptions {
  std::string kernel_folder;
  // If not, the matrix-unit candidates are the only ones wherever one is legal, and are trusted.
  bool keeps_portable = false;
  std::string faulty;  // the name of a candidate whose stand-in leaves out some terms of each sum
};

// Plans products as for PVC. The source of a matrix-unit candidate is the real one but for the
// fragment type, which does its work with sub-group operations.
std::unique_ptr<target::Target> make_matrix_stand_in(StandInOptions options);

}  // namespace rabbet::test
