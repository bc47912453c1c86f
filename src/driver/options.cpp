#include <charconv>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "driver/registry.h"
#include "rabbet/compile.h"
#include "support/fail.h"

namespace rabbet {
namespace {

template <class Value>
Value one_of(std::string_view option, std::string_view text,
             std::initializer_list<std::pair<std::string_view, Value>> values) {
  std::string names;
  for (const auto& [name, value] : values) {
    if (name == text) {
      return value;
    }
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", name);
  }
  fail("option {} cannot be \"{}\"; use one of {}", option, text, names);
}

int positive_number(std::string_view option, std::string_view text) {
  int number = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 1) {
    fail("option {} cannot be \"{}\"; use a whole number of 1 or more", option, text);
  }
  return number;
}

}  // namespace

void Options::set(const std::string& name, const std::string& value) {
  if (name == "tune") {
    tune =
        one_of<Tune>(name, value, {{"off", Tune::off}, {"fast", Tune::fast}, {"full", Tune::full}});
  } else if (name == "choices") {
    choices = one_of<Choices>(
        name, value,
        {{"all", Choices::all}, {"template", Choices::templates}, {"library", Choices::library}});
  } else if (name == "target") {
    driver::check_target_name(value);
    target = value;
  } else if (name == "sibling_limit") {
    sibling_limit = positive_number(name, value);
  } else if (name == "strict") {
    strict = one_of<bool>(name, value,
                          {{"true", true}, {"false", false}, {"True", true}, {"False", false}});
  } else {
    fail(
        "unknown option \"{}\"; the options are tune, choices, target, sibling_limit and strict, "
        "and from PyTorch also mode, random and background",
        name);
  }
}

}  // namespace rabbet
