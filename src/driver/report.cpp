#include "rabbet/report.h"

#include <nlohmann/json.hpp>

namespace rabbet {
namespace {

using Json = nlohmann::json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

template <class T>
Json list_of(const std::vector<T>& items, Json (*convert)(const T&)) {
  Json list = Json::array();
  for (const T& item : items) {
    list.push_back(convert(item));
  }
  return list;
}

Json step_json(const StepReport& step) {
  return {{"kind", step.kind},       {"name", step.name},
          {"ops", step.from.ops},    {"lines", step.from.lines},
          {"outputs", step.outputs}, {"reason", or_null(step.reason)},
          {"reads", step.reads},     {"region", or_null(step.region)},
          {"sources", step.sources}, {"microseconds", or_null(step.microseconds)}};
}

Json choice_json(const ChoiceReport& choice) {
  return {{"name", choice.name},
          {"kind", choice.kind},
          {"microseconds", or_null(choice.microseconds)},
          {"estimated_microseconds", choice.estimated_microseconds},
          {"chosen", choice.chosen},
          {"rejected", or_null(choice.rejected)}};
}

Json region_json(const RegionReport& region) {
  return {{"ops", region.from.ops},
          {"lines", region.from.lines},
          {"count", region.count},
          {"choices", list_of(region.choices, choice_json)}};
}

Json refusal_json(const RefusalReport& refusal) {
  return {{"ops", refusal.from.ops}, {"lines", refusal.from.lines}, {"reason", refusal.reason}};
}

Json source_json(const SourceReport& source) {
  return {{"name", source.name}, {"text", source.text}};
}

template <class T>
void append(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

void shift(std::vector<int>& positions, std::size_t distance) {
  for (int& position : positions) {
    position += static_cast<int>(distance);
  }
}

}  // namespace

Report& Report::operator+=(const Report& later) {
  Report added = later;  // which may be this one
  for (StepReport& step : added.steps) {
    shift(step.reads, steps.size());
    shift(step.sources, sources.size());
    if (step.region) {
      *step.region += static_cast<int>(regions.size());
    }
  }
  append(steps, added.steps);
  append(regions, added.regions);
  append(refusals, added.refusals);
  append(sources, added.sources);
  append(sibling_groups, added.sibling_groups);
  append(varying_inputs, added.varying_inputs);
  arena_bytes += added.arena_bytes;
  kernels_compiled += added.kernels_compiled;
  choices_measured += added.choices_measured;
  planning_seconds += added.planning_seconds;
  return *this;
}

std::string Report::to_json() const {
  const Json json = {{"steps", list_of(steps, step_json)},
                     {"regions", list_of(regions, region_json)},
                     {"refusals", list_of(refusals, refusal_json)},
                     {"sources", list_of(sources, source_json)},
                     {"sibling_groups", sibling_groups},
                     {"varying_inputs", varying_inputs},
                     {"arena_bytes", arena_bytes},
                     {"kernels_compiled", kernels_compiled},
                     {"choices_measured", choices_measured},
                     {"planning_seconds", planning_seconds}};
  // File names and compilers' messages need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rabbet
