// Shows kernels by name in torch.profiler, which by itself sees only those on a GPU.
#pragma once

#include <memory>
#include <string>

#include "bindings.h"

namespace rabbet::python {

class Profiler {
 public:
  Profiler();

  // Needs the GIL.
  bool is_on() const;
  // An event named "rabbet::" and the kernel's name, which lasts until the result is dropped.
  std::shared_ptr<void> record(const std::string& kernel) const;

 private:
  nb::object is_on_, make_event_;
};

}  // namespace rabbet::python
