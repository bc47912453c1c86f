// Compiled kernels on disk, found by the hash of everything that went into them.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace rabbet::runtime {

// Many threads and processes may share a folder. A damaged entry is a miss, and a folder that
// cannot be written costs a warning and nothing else.
class KernelCache {
 public:
  static constexpr std::int64_t default_byte_limit = std::int64_t{1} << 30;

  // Past the limit, the entries that have gone unused the longest are removed.
  explicit KernelCache(std::filesystem::path folder, std::int64_t byte_limit = default_byte_limit);

  // A key is a `content_hash` of the source, the headers, the flags and the compiler's version.
  std::optional<std::string> find(const std::string& key) const;

  // Keeps what has just been compiled, and counts it.
  void insert(const std::string& key, std::string_view binary);

  int kernels_compiled() const { return kernels_compiled_; }

  // Why something could not be kept, if so. Read it once no thread is inserting.
  const std::optional<std::string>& warning() const { return warning_; }

 private:
  void trim();

  std::filesystem::path folder_;
  std::int64_t byte_limit_;
  std::atomic<int> kernels_compiled_ = 0;

  std::mutex inserting_;
  std::optional<std::int64_t> folder_bytes_;  // as last counted, plus what has been added since
  std::optional<std::string> warning_;
};

}  // namespace rabbet::runtime
