// The output of --json.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string_view>

namespace rabbet::cli {

using Json = nlohmann::ordered_json;

// Names from a user's file need not be UTF-8.
inline void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

inline void print_result(bool as_json, const Json& json, std::string_view text) {
  if (as_json) {
    print_json(json);
  } else {
    fmt::print("{}", text);
  }
}

}  // namespace rabbet::cli
