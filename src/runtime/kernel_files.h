// The files that a kernel cache has left in its folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace rabbet::runtime {

struct KernelFile {
  std::filesystem::path path;
  std::filesystem::file_time_type last_used;
  std::int64_t bytes;
};

// Entries, and drafts of entries. A user's own files in the same folder are not among them.
std::vector<KernelFile> kernel_files(const std::filesystem::path& folder);

}  // namespace rabbet::runtime
