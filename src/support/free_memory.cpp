#include "support/free_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <string_view>

namespace rabbet {
namespace {

// The number after `name` at the start of a line, or 0.
std::int64_t entry_of(const std::filesystem::path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string word;
    if (std::int64_t number = 0; std::istringstream(line) >> word >> number && word == name) {
      return number;
    }
  }
  return 0;
}

// Cached files count against a cgroup's limit too, but give way.
std::int64_t left_in_cgroup(const std::filesystem::path& folder, std::string_view limit_file,
                            std::string_view anonymous_entry) {
  if (std::int64_t limit = 0; std::ifstream(folder / limit_file) >> limit) {
    return std::max<std::int64_t>(limit - entry_of(folder / "memory.stat", anonymous_entry), 0);
  }
  return std::numeric_limits<std::int64_t>::max();
}

}  // namespace

std::int64_t free_memory(const std::filesystem::path& root) {
  const std::filesystem::path cgroups = root / "sys/fs/cgroup";
  return std::min({entry_of(root / "proc/meminfo", "MemAvailable:") * 1024,
                   left_in_cgroup(cgroups, "memory.max", "anon"),
                   left_in_cgroup(cgroups / "memory", "memory.limit_in_bytes", "total_rss")});
}

}  // namespace rabbet
