// Looking inside the compiler, and at what it has to work with on this machine.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rabbet/compile.h"

namespace rabbet {

// Such as "0.1.0".
std::string_view version();

// In the order in which a compilation runs them.
std::vector<std::string> pass_names();

// The graph at these values of its size variables, after the named passes in the order given.
Graph run_passes(const Graph& graph, std::span<const std::int64_t> sizes,
                 std::span<const std::string> names, const Options& options = {});

// A device, a compiler or a library that Rabbet can use.
struct Finding {
  std::string name;
  bool works = false;
  bool required = false;  // nothing runs on the CPU without it
  std::string detail;     // what was found, or what went wrong
  std::string advice;     // what to install, if it does not work
};

// Tries each of them on a small program.
std::vector<Finding> diagnose(const std::vector<std::string>& library_folders = {});

}  // namespace rabbet
