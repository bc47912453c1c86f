// The CPU target, with a faulty choice planted among its own.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "target/target.h"

namespace rabbet::test {

// Gets the right kernel's run, and the addresses of the floats and of the mask that it writes.
using Tamper = std::function<void(const std::function<void()>& run, float* relu, bool* mask)>;

struct Plant {
  Tamper tamper = [](const auto& run, float*, bool*) { run(); };
  std::string extra_source;
  bool needs_verifying = false;
  bool capturing = false;
  bool wins = false;  // the only other choice is slow
};

// Offers the planted candidate and one right one for the fully fused product, or for a scatter.
std::unique_ptr<target::Target> make_planted_target(Plant plant);

}  // namespace rabbet::test
