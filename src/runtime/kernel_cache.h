// Compiled kernels on disk, found by the hash of everything that went into them.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace rabbet::runtime {

// Many threads and processes may share a folder. A damaged entry is a miss, and a folder that
// cannot be written costs a warning and nothing else.
class KernelCache {
 public:
  explicit KernelCache(std::filesystem::path folder);

  // A key is a `content_hash` of the source, the headers, the flags and the compiler's version.
  std::optional<std::string> find(const std::string& key) const;

  // Keeps what has just been compiled, and counts it.
  void insert(const std::string& key, std::string_view binary);

  int kernels_compiled() const { return kernels_compiled_; }

 private:
  std::filesystem::path folder_;
  std::atomic<int> kernels_compiled_ = 0;
};

}  // namespace rabbet::runtime
