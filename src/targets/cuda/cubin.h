// A compiled kernel: machine code, or PTX that the driver compiles as it loads it.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "target/target.h"

namespace rabbet::cuda {

class Cubin : public target::Binary {
 public:
  // `log` is what the compiler printed, with the assembler's report of resources.
  Cubin(std::string entry, std::string image, std::string log);

  const std::string& image() const { return image_; }
  std::string_view code() const override { return image_; }
  const std::string& log() const { return log_; }
  int registers() const;
  int spilled_bytes() const;
  int stack_bytes() const;  // spills, and arrays that could not stay in registers

  // The entry point, or the one with its name and a suffix, allowed at least this much dynamic
  // shared memory. The first call loads the code into the current context for good, since a CUDA
  // graph that was captured may outlive every plan.
  void* function(int shared_bytes, const std::string& suffix) const;

 private:
  struct Function {
    void* handle = nullptr;
    int shared_limit = 0;
  };

  std::string entry_, image_, log_;
  mutable std::mutex mutex_;
  mutable void* module_ = nullptr;
  mutable std::map<std::string, Function> functions_;  // by suffix
};

}  // namespace rabbet::cuda
