// The keys of the cache's entries that this process has read or written.
#pragma once

#include <mutex>
#include <set>
#include <string>

namespace rabbet {

// Safe to share between threads.
class UsedKeys {
 public:
  void add(const std::string& key);
  std::set<std::string> all() const;

 private:
  mutable std::mutex mutex_;
  std::set<std::string> keys_;
};

UsedKeys& used_kernel_keys();
UsedKeys& used_tuning_keys();

}  // namespace rabbet
