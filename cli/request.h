// What the command line asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "rabbet/compile.h"

namespace rabbet::cli {

enum class ExitCode { success = 0, failure = 1, usage = 2, bug = 3 };

struct Request {
  ExitCode (*command)(const Request&) = nullptr;
  bool json = false;

  std::string file;                // a graph, a package or the cache's archive; "-" is stdin
  std::vector<std::string> sizes;  // each "name=value"
  Options options;
  std::vector<std::string> package_folders;  // end up among the options' library folders

  std::string inputs_file, outputs_file;  // of a package
  std::string graph_option;               // one that `run` was given, and that only a graph takes

  std::string html_file;
  std::vector<std::string> passes;
  bool check = false;
  std::optional<double> tolerance;
  std::uint64_t seed = 0;
  int runs = 20;
};

// Parses the arguments. Returns an exit code if nothing is left to do, as after --help or an error.
std::variant<Request, ExitCode> read_command_line(int count, char** arguments);

}  // namespace rabbet::cli
