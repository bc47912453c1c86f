// Messages on the standard error stream.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "support/environment.h"

namespace rabbet {

// Writes "rabbet: " and the message as one line.
void print_message(std::string_view message);

// For hosts that have no warnings of their own.
void print_warning(std::string_view message);

// Prints only under RABBET_LOG.
template <class... Args>
void log_message(fmt::format_string<Args...> format, Args&&... args) {
  if (environment::logs()) {
    print_message(fmt::format(format, std::forward<Args>(args)...));
  }
}

}  // namespace rabbet
