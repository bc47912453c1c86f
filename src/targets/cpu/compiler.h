// Turns generated source into shared objects with the system's C++ compiler, and loads them.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "target/target.h"
#include "targets/cpu/machine.h"

namespace rabbet::cpu {

// The address of what a binary's source named as its entry. It is valid while the binary lives.
void* entry_of(const target::Binary& binary);

// What the compiler that `name` runs says of itself, and its arguments. Throws Error if it does
// not.
std::string compiler_version(const std::string& name);

// As Target::open.
std::vector<std::shared_ptr<target::Binary>> open_shared_objects(
    std::span<const target::Code> codes);

class Compiler {
 public:
  // The kernel cache in `kernel_folder`, unless that is empty, notes which compiler last filled it.
  Compiler(const Machine& machine, std::string kernel_folder);

  // Covers the compiler's version, the flags and the headers. With no working compiler it is that
  // of the one that filled the cache, whose kernels can still be loaded. Throws Error if none did.
  const std::string& identity() const;

  std::string cache_key(const target::Source& source) const;

  // As Target::compile.
  std::vector<Refusable<std::shared_ptr<target::Binary>>> compile(
      std::span<const target::Source> sources, runtime::KernelCache& cache,
      const std::function<void()>& poll) const;

 private:
  std::string present_or_noted_version() const;

  std::string name_;                  // as CXX gives it
  std::vector<std::string> command_;  // its words, such as "ccache" and "g++"
  std::vector<std::string> flags_;
  std::string kernel_folder_;
  mutable std::mutex identity_mutex_;
  mutable std::string identity_;
  mutable std::string absence_;  // why nothing can be compiled, if so; set with the identity
};

}  // namespace rabbet::cpu
