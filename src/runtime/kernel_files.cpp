#include "runtime/kernel_files.h"

#include <string_view>

namespace rabbet::runtime {
namespace {

constexpr std::size_t key_length = 32;

// An entry's file is named by its key. While it is written, a dot and six characters follow.
bool is_kernel_name(std::string_view name) {
  constexpr std::string_view draft_suffix = ".XXXXXX";
  const std::string_view key = name.substr(0, name.find('.'));
  return is_kernel_key(key) && (name == key || name.size() == key_length + draft_suffix.size());
}

}  // namespace

bool is_kernel_key(std::string_view text) {
  return text.size() == key_length &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::vector<KernelFile> kernel_files(const std::filesystem::path& folder) {
  std::vector<KernelFile> files;
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
    if (!is_kernel_name(file.path().filename().native())) {
      continue;
    }
    const auto last_used = file.last_write_time(error);
    const auto bytes = static_cast<std::int64_t>(file.file_size(error));
    if (!error) {  // another process may have just removed it
      files.push_back({file.path(), last_used, bytes});
    }
  }
  return files;
}

}  // namespace rabbet::runtime
