// The embedded headers as files, for a compiler that runs as a program of its own.
#pragma once

#include <filesystem>
#include <string_view>

namespace rabbet::runtime {

// The folder then serves as an include path for that target's generated sources.
void write_kernel_headers(std::string_view target, const std::filesystem::path& folder);

}  // namespace rabbet::runtime
