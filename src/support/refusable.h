// The answer to a request that may be turned down without anything being wrong.
#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>
#include <variant>

namespace rabbet {

struct Refused {
  std::string reason;
};

template <class... Args>
Refused refuse(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...)};
}

template <class T>
class Refusable {
 public:
  Refusable(T value) : state_(std::move(value)) {}            // NOLINT(google-explicit-constructor)
  Refusable(Refused refused) : state_(std::move(refused)) {}  // NOLINT(google-explicit-constructor)

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return std::get<0>(state_); }
  const T& operator*() const { return std::get<0>(state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Refused& refusal() const { return std::get<1>(state_); }

 private:
  std::variant<T, Refused> state_;
};

}  // namespace rabbet
