#include "program.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <memory>
#include <system_error>

#include "rabbet/error.h"

namespace rabbet::cli {
namespace {

// Stops soon after the limit, which the parser then reports: the file may have no end.
std::string read_text(const std::string& path) {
  const bool is_input = path == "-";
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> opened(
      is_input ? nullptr : std::fopen(path.c_str(), "rb"), std::fclose);
  std::FILE* file = is_input ? stdin : opened.get();
  std::string text;
  std::array<char, 1 << 16> block{};
  while (file != nullptr && std::feof(file) == 0 && std::ferror(file) == 0 &&
         text.size() <= max_text_bytes) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file));
  }
  if (file == nullptr || std::ferror(file) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot read " + path);
  }
  return text;
}

void set_size(Program& program, const std::string& setting) {
  const std::size_t equals = setting.find('=');
  const char* end = setting.data() + setting.size();
  std::int64_t value = 0;
  const char* digits = equals == std::string::npos ? end : setting.data() + equals + 1;
  if (const auto read = std::from_chars(digits, end, value);
      read.ec != std::errc() || read.ptr != end) {
    throw Error(fmt::format("--size takes a name and an integer, as in n=8, not '{}'", setting));
  }
  const std::vector<std::string> names = program.graph.size_names();
  const auto found = std::ranges::find(names, setting.substr(0, equals));
  if (found == names.end()) {
    std::string known;
    for (const std::string& name : names) {
      known += (known.empty() ? "" : ", ") + name;
    }
    throw Error(fmt::format("the graph has no size variable '{}'; it has {}",
                            setting.substr(0, equals), known.empty() ? "none" : known));
  }
  program.sizes[found - names.begin()] = value;
}

}  // namespace

Program read_program(const Request& request) {
  const std::string name = request.file == "-" ? "<stdin>" : request.file;
  Program program{Graph::from_text(read_text(request.file), name)};
  if (program.graph.inputs().empty() && program.graph.outputs().empty()) {
    throw Error(fmt::format("{} holds no graph: it has neither inputs nor outputs", name));
  }
  program.sizes = program.graph.example_sizes();
  for (const std::string& setting : request.sizes) {
    set_size(program, setting);
  }
  return program;
}

}  // namespace rabbet::cli
