#include "support/description.h"

#include "support/convert_description.h"
#include "support/fail.h"
#include "support/overloaded.h"
#include "support/size_trace.h"

namespace rabbet {

std::string to_text(const Description& description) {
  const auto list_text = [](const Description::List& list) {
    std::string text;
    for (const Description& item : list) {
      text += (text.empty() ? "" : ", ") + to_text(item);
    }
    return "[" + text + "]";
  };
  const auto record_text = [](const Description::Record& record) {
    std::string text;
    for (const auto& [name, content] : record) {
      if (!std::holds_alternative<std::monostate>(content.value)) {
        text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", name, to_text(content));
      }
    }
    return "{" + text + "}";
  };
  return std::visit(
      Overloaded{[](std::monostate) { return std::string("none"); }, list_text, record_text,
                 [](const auto& scalar) { return fmt::format("{}", scalar); }},
      description.value);
}

namespace description_detail {

std::string_view take_name(std::string_view& names) {
  const std::size_t end = names.find(", ");
  const std::string_view name = names.substr(0, end);
  names.remove_prefix(end == std::string_view::npos ? names.size() : end + 2);
  return name;
}

void mismatch(const Description& found, std::string_view expected) {
  fail("expected {} but found {:.200}", expected, to_text(found));
}

const Description& field_at(const Description& record, std::size_t position,
                            std::string_view name) {
  const auto& fields = held<Description::Record>(record, "a record");
  if (position >= fields.size() || fields[position].name != name) {
    mismatch(record, fmt::format("the field '{}'", name));
  }
  return fields[position].content;
}

void check_field_count(const Description& record, std::size_t count) {
  if (held<Description::Record>(record, "a record").size() != count) {
    mismatch(record, fmt::format("a record of {} fields", count));
  }
}

Description describe_size(const Size& size) {
  const std::optional<int> step = SizeTrace::origin_of(size);
  if (!step) {
    return {size.value()};
  }
  return {Description::Record{{std::string(traced_size_field), {std::int64_t{*step}}}}};
}

void unlisted_enumerator(std::string_view names) {
  internal_error("an enum has a value that RABBET_DESCRIBE_ENUM does not list beside {}", names);
}

}  // namespace description_detail
}  // namespace rabbet
