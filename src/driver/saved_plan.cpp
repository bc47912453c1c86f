// A saved plan is a line that names the format, a checksum, and a SavedPlan in CBOR.
#include "driver/saved_plan.h"

#include <map>
#include <nlohmann/json.hpp>

#include "support/convert_description.h"
#include "support/fail.h"
#include "support/hash.h"
#include "support/overloaded.h"

namespace rabbet {

RABBET_DESCRIBE_ENUM(TensorPlace::Memory, input, allocation, arena, call_result);
RABBET_DESCRIBE(TensorPlace, memory, index, dtype, shape, strides, offset, whole);
RABBET_DESCRIBE(HostCall, id, operands, results);
RABBET_DESCRIBE(Provenance, ops, lines);
RABBET_DESCRIBE(StepReport, kind, name, from, outputs, reason, region, reads, sources,
                microseconds);
RABBET_DESCRIBE(ChoiceReport, name, kind, microseconds, estimated_microseconds, chosen, rejected);
RABBET_DESCRIBE(RegionReport, from, count, choices);
RABBET_DESCRIBE(RefusalReport, from, reason);
RABBET_DESCRIBE(SourceReport, name, text);
RABBET_DESCRIBE(Report, steps, regions, refusals, sources, sibling_groups, arena_bytes,
                kernels_compiled, choices_measured, planning_seconds, varying_inputs);

namespace runtime {

RABBET_DESCRIBE(KernelKey, entry, key);
RABBET_DESCRIBE(PlannedLaunch, kernels, description);
RABBET_DESCRIBE(Address, memory, index, offset);
RABBET_DESCRIBE(LaunchStep, launch, buffers, workspace);
RABBET_DESCRIBE(HostStep, name, call, first_result);
RABBET_DESCRIBE(Step, work, releases, input_releases, new_allocations, allocation_releases);
RABBET_DESCRIBE(PlanData, input_count, allocations, outputs, launches, calls, steps, arena_bytes);

}  // namespace runtime

namespace driver {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view format_line = "rabbet plan 1\n";
constexpr std::size_t checksum_length = 32;

struct SavedPlan {
  std::string made_for;
  runtime::PlanData data;
  Report report;
};
RABBET_DESCRIBE(SavedPlan, made_for, data, report);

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

SavedPlan decode(std::string_view bytes) {
  if (!bytes.starts_with(format_line)) {
    fail("this is not a saved plan in the format that this version of Rabbet reads");
  }
  bytes.remove_prefix(format_line.size());
  const std::string_view body = bytes.substr(std::min(checksum_length, bytes.size()));
  if (!bytes.starts_with(content_hash({body}))) {
    fail("the saved plan is damaged: its checksum does not match");
  }
  try {
    return from_description<SavedPlan>(from_json(Json::from_cbor(body)));
  } catch (const Json::exception& error) {
    fail("the saved plan is damaged: {}", error.what());
  }
}

const std::string& identity_of(tune::TargetContext& target_context) {
  if (target_context.target().device() == nullptr) {
    fail("a plan can be saved or loaded only where its device is");
  }
  return target_context.tuning_identity();
}

// Compiles the report's sources, or finds them in the cache. The result is by each kernel's key.
std::map<std::string, std::shared_ptr<target::Binary>> binaries_of(const Report& report,
                                                                   tune::Compilation& compilation) {
  std::vector<target::Source> sources;
  for (const SourceReport& source : report.sources) {
    sources.push_back({source.name, source.text});
  }
  const std::vector<tune::Compiled> compiled = compilation.compile(sources);
  std::map<std::string, std::shared_ptr<target::Binary>> binaries;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!compiled[i]) {
      throw Error(compiled[i].refusal().reason);
    }
    binaries[target::key_of(sources[i])] = *compiled[i];
  }
  return binaries;
}

}  // namespace

std::string save_plan(const runtime::Plan& plan, tune::TargetContext& target_context) {
  const SavedPlan saved{identity_of(target_context), plan.data(), plan.report()};
  std::string body;
  Json::to_cbor(to_json(to_description(saved)), body);
  return std::string(format_line) + content_hash({body}) + body;
}

std::shared_ptr<const runtime::Plan> load_plan(std::string_view bytes,
                                               tune::Compilation& compilation) {
  SavedPlan saved = decode(bytes);
  if (const std::string& here = identity_of(compilation.target_context()); saved.made_for != here) {
    fail("the plan was saved for \"{}\", but this is \"{}\"", saved.made_for, here);
  }
  verify(saved.data);
  const auto binaries = binaries_of(saved.report, compilation);
  runtime::PlanParts parts{.data = std::move(saved.data),
                           .device = compilation.device(),
                           .report = std::move(saved.report)};
  const std::shared_ptr<void> active = parts.device->activate();
  for (const runtime::PlannedLaunch& launch : parts.data.launches) {
    std::vector<std::shared_ptr<target::Binary>> own;
    for (const runtime::KernelKey& kernel : launch.kernels) {
      expect(binaries.contains(kernel.key), "a saved plan has the source of each of its kernels");
      own.push_back(binaries.at(kernel.key));
    }
    parts.loaded.push_back(compilation.target_context().target().load(launch.description, own));
  }
  return std::make_shared<runtime::Plan>(std::move(parts));
}

}  // namespace driver
}  // namespace rabbet
