#include "targets/cuda/cubin.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "targets/cuda/driver_api.h"

namespace rabbet::cuda {
namespace {

// The largest number that stands right before `unit`, as in "Used 40 registers".
int largest_count(const std::string& log, std::string_view unit) {
  int largest = 0;
  for (auto end = log.find(unit); end != std::string::npos; end = log.find(unit, end + 1)) {
    const auto start = log.find_last_not_of("0123456789", end - 1) + 1;
    if (start < end) {
      largest = std::max(largest, std::stoi(log.substr(start, end - start)));
    }
  }
  return largest;
}

}  // namespace

Cubin::Cubin(std::string entry, std::string image, std::string log)
    : entry_(std::move(entry)), image_(std::move(image)), log_(std::move(log)) {}

int Cubin::registers() const {
  return largest_count(log_, " registers");
}

int Cubin::spilled_bytes() const {
  return largest_count(log_, " bytes spill stores");
}

int Cubin::stack_bytes() const {
  return largest_count(log_, " bytes stack frame");
}

void* Cubin::function(int shared_bytes, const std::string& suffix) const {
  const DriverApi& api = driver_api();
  const std::scoped_lock lock(mutex_);
  if (module_ == nullptr) {
    check(api.module_load(&module_, image_.data()), "loading a kernel");
  }
  Function& function = functions_[suffix];
  if (function.handle == nullptr) {
    check(api.module_function(&function.handle, module_, (entry_ + suffix).c_str()),
          "finding a kernel's entry");
  }
  if (shared_bytes > function.shared_limit) {
    check(api.function_set_attribute(function.handle, FunctionAttribute::max_dynamic_shared_bytes,
                                     shared_bytes),
          "reserving a kernel's shared memory");
    function.shared_limit = shared_bytes;
  }
  return function.handle;
}

}  // namespace rabbet::cuda
