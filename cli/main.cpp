#include <cerrno>
#include <cstdio>
#include <new>
#include <system_error>

#include "rabbet/error.h"
#include "request.h"

namespace {

using rabbet::cli::ExitCode;

ExitCode perform(int count, char** arguments) {
  const auto parsed = rabbet::cli::read_command_line(count, arguments);
  const auto* request = std::get_if<rabbet::cli::Request>(&parsed);
  const ExitCode code =
      request != nullptr ? request->command(*request) : std::get<ExitCode>(parsed);
  if (std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
  return code;
}

int complain(const char* message, ExitCode code) {
  std::fprintf(stderr, "rabbet: %s\n", message);
  return static_cast<int>(code);
}

}  // namespace

int main(int count, char** arguments) try {
  return static_cast<int>(perform(count, arguments));
} catch (const rabbet::Error& error) {
  return complain(error.what(), ExitCode::failure);
} catch (const std::system_error& error) {
  return complain(error.what(), ExitCode::failure);
} catch (const std::bad_alloc&) {
  return complain("out of memory", ExitCode::failure);
} catch (const std::exception& error) {
  return complain(error.what(), ExitCode::bug);
}
