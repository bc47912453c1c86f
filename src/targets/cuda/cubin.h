// A compiled kernel.
#pragma once

#include <mutex>
#include <string>

#include "target/target.h"

namespace rabbet::cuda {

class Cubin : public target::Binary {
 public:
  // `log` is what the compiler printed, with the assembler's report of resources.
  Cubin(std::string entry, std::string image, std::string log);

  const std::string& image() const { return image_; }
  const std::string& log() const { return log_; }
  int registers() const;
  int spilled_bytes() const;
  int stack_bytes() const;  // spills, and arrays that could not stay in registers

  // The entry point, allowed at least this much dynamic shared memory. The first call loads it into
  // the current context for good, since a CUDA graph that was captured may outlive every plan.
  void* function(int shared_bytes) const;

 private:
  std::string entry_, image_, log_;
  mutable std::mutex mutex_;
  mutable void* function_ = nullptr;
  mutable int shared_limit_ = 0;
};

}  // namespace rabbet::cuda
