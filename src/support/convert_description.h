// Converts between a Description and plain data: numbers, strings, dtypes, optionals, variants,
// vectors, arrays, sizes, and the structs and enums that are listed with support/fields.h.
#pragma once

#include <optional>
#include <utility>

#include "rabbet/dtype.h"
#include "support/description.h"
#include "support/fields.h"
#include "support/launch_size.h"

namespace rabbet {

template <class T>
Description to_description(const T& data);

// Throws Error if the description was made from another type.
template <class T>
T from_description(const Description& description);

// A traced size becomes a record with just this field, which numbers its step in the trace.
inline constexpr std::string_view traced_size_field = "traced_size";

namespace description_detail {

Description describe_size(const Size& size);

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
concept HeldAsItIs =
    std::same_as<T, bool> || std::same_as<T, double> || std::same_as<T, std::string>;

template <class T>
concept Sequence = requires(T sequence) {
  sequence.begin();
};

// Removes the first name from a Named's list.
std::string_view take_name(std::string_view& names);
const Description& field_at(const Description& record, std::size_t position, std::string_view name);
void check_field_count(const Description& record, std::size_t count);
[[noreturn]] void mismatch(const Description& found, std::string_view expected);
[[noreturn]] void unlisted_enumerator(std::string_view names);

template <class T>
const T& held(const Description& description, std::string_view expected) {
  const T* value = std::get_if<T>(&description.value);
  if (value == nullptr) {
    mismatch(description, expected);
  }
  return *value;
}

template <class Enum>
std::string_view write_enum(Enum data) {
  if constexpr (std::same_as<Enum, DType>) {
    return name_of(data);
  } else {
    auto [names, values] = enumerators_of(data);
    for (const Enum value : values) {
      if (const std::string_view name = take_name(names); value == data) {
        return name;
      }
    }
    unlisted_enumerator(enumerators_of(data).names);
  }
}

template <class Enum>
Enum read_enum(const Description& description) {
  const auto& name = held<std::string>(description, "a name");
  if constexpr (std::same_as<Enum, DType>) {
    if (const std::optional<DType> dtype = dtype_named(name)) {
      return *dtype;
    }
  } else {
    auto [names, values] = enumerators_of(Enum{});
    for (const Enum value : values) {
      if (take_name(names) == name) {
        return value;
      }
    }
  }
  mismatch(description, "a known name");
}

// A variant is a record whose one field is named by the index of the alternative.
template <class Variant, std::size_t index = 0>
Variant read_variant(const Description& description) {
  if constexpr (index == std::variant_size_v<Variant>) {
    mismatch(description, "a known alternative");
  } else {
    const auto& fields = held<Description::Record>(description, "an alternative");
    if (fields.size() == 1 && fields.front().name == std::to_string(index)) {
      return from_description<std::variant_alternative_t<index, Variant>>(fields.front().content);
    }
    return read_variant<Variant, index + 1>(description);
  }
}

template <class T>
T read_sequence(const Description& description) {
  const auto& list = held<Description::List>(description, "a list");
  T items{};
  if constexpr (is_a<T, std::vector>) {
    items.resize(list.size());
  } else if (list.size() != items.size()) {
    mismatch(description, "a list of another length");
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    items[i] = from_description<typename T::value_type>(list[i]);
  }
  return items;
}

template <class Struct>
Description::Record write_struct(const Struct& data) {
  auto fields = fields_of(data);
  Description::Record record;
  record.reserve(std::tuple_size_v<decltype(fields.values)>);
  const auto write = [&](const auto& field) {
    record.push_back({std::string(take_name(fields.names)), to_description(field)});
  };
  std::apply([&](const auto&... field) { (write(field), ...); }, fields.values);
  return record;
}

template <class Struct>
Struct read_struct(const Description& description) {
  Struct data{};
  auto fields = fields_of(data);
  std::size_t position = 0;
  const auto read = [&]<class T>(T& field) {
    field = from_description<T>(field_at(description, position++, take_name(fields.names)));
  };
  std::apply([&](auto&... field) { (read(field), ...); }, fields.values);
  check_field_count(description, position);
  return data;
}

}  // namespace description_detail

template <class T>
Description to_description(const T& data) {
  using namespace description_detail;
  if constexpr (std::same_as<T, Description>) {
    return data;
  } else if constexpr (HeldAsItIs<T>) {
    return {data};
  } else if constexpr (std::integral<T>) {
    return {static_cast<std::int64_t>(data)};
  } else if constexpr (std::same_as<T, Size>) {
    return describe_size(data);
  } else if constexpr (std::same_as<T, LaunchSize>) {
    return describe_size(data.size);
  } else if constexpr (std::is_enum_v<T>) {
    return {std::string(write_enum(data))};
  } else if constexpr (is_a<T, std::optional>) {
    return data ? to_description(*data) : Description{};
  } else if constexpr (is_a<T, std::variant>) {
    Description::Record record;
    record.push_back({std::to_string(data.index()),
                      std::visit([](const auto& item) { return to_description(item); }, data)});
    return {std::move(record)};
  } else if constexpr (Sequence<T>) {
    Description::List list;
    list.reserve(data.size());
    for (const auto& item : data) {
      list.push_back(to_description(item));
    }
    return {std::move(list)};
  } else {
    return {write_struct(data)};
  }
}

template <class T>
T from_description(const Description& description) {
  using namespace description_detail;
  if constexpr (std::same_as<T, Description>) {
    return description;
  } else if constexpr (HeldAsItIs<T>) {
    return held<T>(description, "another kind of value");
  } else if constexpr (std::integral<T> || std::same_as<T, Size> || std::same_as<T, LaunchSize>) {
    return static_cast<T>(held<std::int64_t>(description, "an integer"));
  } else if constexpr (std::is_enum_v<T>) {
    return read_enum<T>(description);
  } else if constexpr (is_a<T, std::optional>) {
    return std::holds_alternative<std::monostate>(description.value)
               ? T()
               : T(from_description<typename T::value_type>(description));
  } else if constexpr (is_a<T, std::variant>) {
    return read_variant<T>(description);
  } else if constexpr (Sequence<T>) {
    return read_sequence<T>(description);
  } else {
    return read_struct<T>(description);
  }
}

}  // namespace rabbet
