// `rabbet run` on a package.
#include <fmt/format.h>

#include <array>
#include <fstream>

#include "commands.h"
#include "json.h"
#include "rabbet/error.h"
#include "rabbet/package.h"

namespace rabbet::cli {

// Safetensors start with a small length in 8 bytes and then a brace, as no text does. A pipe is
// not looked into, since that would use up its first bytes.
bool names_package(const Request& request) {
  if (!request.inputs_file.empty() || !request.outputs_file.empty() ||
      request.file.ends_with(".rbt")) {
    return true;
  }
  std::array<char, 9> start{};
  std::error_code ignored;
  return std::filesystem::is_regular_file(request.file, ignored) &&
         std::ifstream(request.file, std::ios::binary).read(start.data(), start.size()) &&
         std::string_view(&start[4], 5) == std::string_view("\0\0\0\0{", 5);
}

ExitCode run_package(const Request& request) {
  if (!request.graph_option.empty()) {
    throw Error(
        fmt::format("{} is for IR text, and a package is already compiled", request.graph_option));
  }
  const Package package = load(request.file, {.library_folders = request.options.library_folders});
  if (request.inputs_file.empty() && !package.inputs().empty()) {
    std::vector<std::string> names;
    for (const PackageInput& input : package.inputs()) {
      names.push_back(input.name);
    }
    throw Error(fmt::format("{} is a package: give it --inputs, a safetensors file that holds {}",
                            request.file, fmt::join(names, ", ")));
  }
  const Tensors outputs =
      package.run(request.inputs_file.empty() ? Tensors() : read_safetensors(request.inputs_file));
  if (!request.outputs_file.empty()) {
    write_safetensors(request.outputs_file, outputs);
  }
  Json tensors = Json::array();
  std::string text;
  for (const std::string& name : package.output_names()) {
    const Tensor& tensor = outputs.at(name);
    const std::string type =
        fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(tensor.shape, ", "));
    tensors.push_back({{"name", name}, {"type", type}});
    text += fmt::format("{}: {}\n", name, type);
  }
  print_result(request.json, {{"tensors", tensors}}, text);
  return ExitCode::success;
}

}  // namespace rabbet::cli
