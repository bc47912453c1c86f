#include "runtime/kernel_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "runtime/kernel_files.h"
#include "support/cache_use.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/trust.h"

namespace rabbet::runtime {
namespace {

// An entry is the hash of its key and its binary, then the binary.
constexpr std::size_t checksum_length = 32;

}  // namespace

KernelCache::KernelCache(std::filesystem::path folder, std::int64_t byte_limit)
    : folder_(std::move(folder)), byte_limit_(byte_limit) {}

std::optional<std::string> KernelCache::find(const std::string& key) const {
  const std::filesystem::path path = folder_ / key;
  try {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), path);
    if (!is_trusted(file)) {
      return std::nullopt;
    }
    const std::string entry = file.read();
    std::string binary = entry.substr(std::min(checksum_length, entry.size()));
    if (!entry.starts_with(content_hash({key, binary}))) {
      return std::nullopt;
    }
    futimens(file.number(), nullptr);
    used_kernel_keys().add(key);
    return binary;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void KernelCache::insert(const std::string& key, std::string_view binary) {
  ++kernels_compiled_;
  used_kernel_keys().add(key);
  const std::string entry = content_hash({key, binary}).append(binary);
  const std::lock_guard lock(inserting_);
  try {
    make_cache_folder(folder_);
    write_file(folder_ / key, entry, Access::owner_only);
  } catch (const Error& error) {
    warning_ = fmt::format(
        "compiled kernels are not being kept: {}. Mend that, or set RABBET_CACHE_DIR to another "
        "folder",
        error.what());
    return;
  }
  if (folder_bytes_) {
    *folder_bytes_ += static_cast<std::int64_t>(entry.size());
  }
  if (!folder_bytes_ || *folder_bytes_ > byte_limit_) {
    trim();
  }
}

void KernelCache::trim() {
  std::vector<KernelFile> entries = kernel_files(folder_);
  std::int64_t bytes = 0;
  for (const KernelFile& entry : entries) {
    bytes += entry.bytes;
  }
  if (bytes > byte_limit_) {
    // Trimming to well under the limit puts off the next scan of the folder.
    const std::int64_t goal = byte_limit_ / 4 * 3;
    std::ranges::sort(entries, {}, &KernelFile::last_used);
    for (auto oldest = entries.begin(); bytes > goal; ++oldest) {
      unlink(oldest->path.c_str());
      bytes -= oldest->bytes;
    }
  }
  folder_bytes_ = bytes;
}

}  // namespace rabbet::runtime
