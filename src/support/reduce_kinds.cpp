// The names of the reductions and scans. The same public header's scalar operations are in src/ir.
#include <algorithm>
#include <array>
#include <utility>

#include "rabbet/operations.h"

namespace rabbet {
namespace {

using NamedKind = std::pair<ReduceKind, std::string_view>;

constexpr std::array<NamedKind, 6> names{{{ReduceKind::sum, "sum"},
                                          {ReduceKind::product, "product"},
                                          {ReduceKind::max, "max"},
                                          {ReduceKind::min, "min"},
                                          {ReduceKind::argmax, "argmax"},
                                          {ReduceKind::argmin, "argmin"}}};

constexpr std::array<std::string_view, 5> scan_names{"cumsum", "cumprod", "cummax", "cummin",
                                                     "logcumsumexp"};

}  // namespace

std::string_view name_of(ReduceKind kind) {
  const auto found = std::ranges::find(names, kind, &NamedKind::first);
  return found != names.end() ? found->second : std::string_view();
}

std::optional<ReduceKind> reduce_kind_named(std::string_view name) {
  const auto found = std::ranges::find(names, name, &NamedKind::second);
  return found != names.end() ? std::optional(found->first) : std::nullopt;
}

std::string_view name_of(ScanKind kind) {
  const auto number = static_cast<std::size_t>(kind);
  return number < scan_names.size() ? scan_names[number] : std::string_view();
}

std::optional<ScanKind> scan_kind_named(std::string_view name) {
  const auto* const found = std::ranges::find(scan_names, name);
  if (found == scan_names.end()) {
    return std::nullopt;
  }
  return static_cast<ScanKind>(found - scan_names.begin());
}

bool gives_index(ReduceKind kind) {
  return kind == ReduceKind::argmax || kind == ReduceKind::argmin;
}

}  // namespace rabbet
