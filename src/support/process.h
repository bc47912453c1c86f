// Runs another program, without a shell.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rabbet {

struct ProgramResult {
  int status = 0;  // its exit code, or 128 plus the signal that ended it
  std::string output, errors;
};

// Looks for command[0] on the PATH, gives it `input`, and waits for it to end. Nothing if there is
// no such program. Several threads may call this at once.
std::optional<ProgramResult> run_program(const std::vector<std::string>& command,
                                         std::string_view input = {});

}  // namespace rabbet
