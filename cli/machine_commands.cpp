// The commands that look after the cache and the machine.
#include "commands.h"
#include "json.h"
#include "rabbet/cache.h"
#include "rabbet/inspect.h"

namespace rabbet::cli {
namespace {

ExitCode print_outcome(const Request& request, const Json& json, const std::string& text) {
  print_result(request.json, json, text + '\n');
  return ExitCode::success;
}

Json json_of(const cache::Summary& summary) {
  return {{"folder", summary.folder.string()},
          {"kernels", summary.kernels},
          {"kernel_bytes", summary.kernel_bytes},
          {"tunings", summary.tunings}};
}

std::string text_of(const cache::Summary& summary) {
  return fmt::format("{} kernels ({:.1f} MB) and {} tuning results in {}", summary.kernels,
                     static_cast<double>(summary.kernel_bytes) / 1e6, summary.tunings,
                     summary.folder.string());
}

}  // namespace

ExitCode cache_show(const Request& request) {
  const cache::Summary summary = cache::show();
  return print_outcome(request, json_of(summary), text_of(summary));
}

ExitCode cache_export(const Request& request) {
  const std::int64_t count = cache::export_tunings(request.file);
  return print_outcome(request, {{"tunings", count}},
                       fmt::format("exported {} tuning results to {}", count, request.file));
}

ExitCode cache_import(const Request& request) {
  const std::int64_t count = cache::import_tunings(request.file);
  return print_outcome(request, {{"tunings", count}},
                       fmt::format("imported {} tuning results from {}", count, request.file));
}

ExitCode cache_clear(const Request& request) {
  cache::clear();
  const cache::Summary summary = cache::show();
  return print_outcome(request, json_of(summary), "cleared " + summary.folder.string());
}

ExitCode doctor(const Request& request) {
  Json findings = Json::array();
  std::string text = fmt::format("rabbet {}", version());
  bool usable = true;
  for (const Finding& finding : diagnose(request.options.library_folders)) {
    usable = usable && (finding.works || !finding.required);
    findings.push_back({{"name", finding.name},
                        {"works", finding.works},
                        {"required", finding.required},
                        {"detail", finding.detail},
                        {"advice", finding.advice}});
    text += fmt::format("\n{:8} {:13} {}", finding.works ? "found" : "missing", finding.name,
                        finding.detail);
    if (!finding.advice.empty()) {
      text += fmt::format("\n{:22} {}", "", finding.advice);
    }
  }
  print_outcome(request, {{"version", version()}, {"findings", findings}}, text);
  return usable ? ExitCode::success : ExitCode::failure;
}

}  // namespace rabbet::cli
