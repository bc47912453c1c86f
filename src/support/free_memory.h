// How much more of the machine's memory this process can use.
#pragma once

#include <cstdint>
#include <filesystem>

namespace rabbet {

// In bytes: the least of what Linux has available and what a container's limit leaves. /proc and
// /sys are looked for under `root`.
std::int64_t free_memory(const std::filesystem::path& root = "/");

}  // namespace rabbet
