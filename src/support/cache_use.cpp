#include "support/cache_use.h"

namespace rabbet {

void UsedKeys::add(const std::string& key) {
  const std::lock_guard lock(mutex_);
  keys_.insert(key);
}

std::set<std::string> UsedKeys::all() const {
  const std::lock_guard lock(mutex_);
  return keys_;
}

// Neither is ever destroyed, since another thread may be compiling while the process exits.

UsedKeys& used_kernel_keys() {
  static auto* const keys = new UsedKeys;
  return *keys;
}

UsedKeys& used_tuning_keys() {
  static auto* const keys = new UsedKeys;
  return *keys;
}

}  // namespace rabbet
