#include "support/log.h"

#include <cstdio>

namespace rabbet {

void print_message(std::string_view message) {
  // Unlike fmt::print, this does not throw if the stream is closed.
  static_cast<void>(std::fputs(fmt::format("rabbet: {}\n", message).c_str(), stderr));
}

void print_warning(std::string_view message) {
  print_message(fmt::format("warning: {}", message));
}

}  // namespace rabbet
