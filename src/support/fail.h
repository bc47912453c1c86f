// Raising errors: `fail` for what a user can mend, `internal_error` and `expect` for our own bugs.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "rabbet/error.h"

namespace rabbet {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void internal_error(fmt::format_string<Args...> format, Args&&... args) {
  throw InternalError("internal error in Rabbet: " +
                      fmt::format(format, std::forward<Args>(args)...));
}

inline void expect(bool holds, const char* invariant) {
  if (!holds) {
    internal_error("expected that {}", invariant);
  }
}

}  // namespace rabbet
