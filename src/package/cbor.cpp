#include "package/cbor.h"

#include <nlohmann/json.hpp>

#include "support/fail.h"
#include "support/overloaded.h"

namespace rabbet::package {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const Description& description) {
  const auto array = [](const Description::List& list) {
    Json json = Json::array();
    for (const Description& item : list) {
      json.push_back(to_json(item));
    }
    return json;
  };
  const auto object = [](const Description::Record& record) {
    Json json = Json::object();
    for (const auto& [name, content] : record) {
      json[name] = to_json(content);
    }
    return json;
  };
  return std::visit(Overloaded{[](std::monostate) { return Json(); }, array, object,
                               [](const auto& scalar) { return Json(scalar); }},
                    description.value);
}

Description from_json(const Json& json) {
  if (json.is_array()) {
    Description::List list;
    for (const Json& item : json) {
      list.push_back(from_json(item));
    }
    return {std::move(list)};
  }
  if (json.is_object()) {
    Description::Record record;
    for (const auto& field : json.items()) {
      record.push_back({field.key(), from_json(field.value())});
    }
    return {std::move(record)};
  }
  if (json.is_boolean()) {
    return {json.get<bool>()};
  }
  if (json.is_number()) {
    return json.is_number_float() ? Description{json.get<double>()}
                                  : Description{json.get<std::int64_t>()};
  }
  return json.is_null() ? Description{} : Description{json.get<std::string>()};
}

}  // namespace

std::string to_cbor(const Description& description) {
  std::string bytes;
  Json::to_cbor(to_json(description), bytes);
  return bytes;
}

Description from_cbor(std::string_view bytes) {
  try {
    return from_json(Json::from_cbor(bytes));
  } catch (const Json::exception& error) {
    fail("a plan is damaged: {}", error.what());
  }
}

}  // namespace rabbet::package
