// The files that a kernel cache has left in its folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace rabbet::runtime {

// Whether it can name an entry's file.
bool is_kernel_key(std::string_view text);

struct KernelFile {
  std::filesystem::path path;
  std::filesystem::file_time_type last_used;
  std::int64_t bytes;
};

// Lists the cache's entries and their unfinished temporary files, but no file of the user's own.
std::vector<KernelFile> kernel_files(const std::filesystem::path& folder);

}  // namespace rabbet::runtime
