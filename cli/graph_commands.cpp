// The commands that take a graph.
#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "commands.h"
#include "json.h"
#include "program.h"
#include "rabbet/error.h"
#include "rabbet/inspect.h"
#include "rabbet/rehearsal.h"

namespace rabbet::cli {
namespace {

constexpr std::size_t values_shown = 4;

Report plan(const Request& request) {
  const Program program = read_program(request);
  return Function(program.graph, request.options).plan(program.sizes, {})->report();
}

Rehearsal rehearse(const Request& request) {
  const Program program = read_program(request);
  return {program.graph, request.options, program.sizes, request.seed};
}

void write_page(const std::string& path, const std::string& page) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << page << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
}

std::vector<double> first_values(const Observation& observation) {
  const std::size_t count = std::min(observation.values.size(), values_shown);
  return {observation.values.data(), observation.values.data() + count};
}

Json json_of(const Observation& observation) {
  Json json{{"name", observation.name},
            {"type", observation.type},
            {"first_values", first_values(observation)}};
  if (const auto& deviation = observation.deviation) {
    json["error"] = deviation->error;
    json["tolerance"] = deviation->tolerance;
    json["agrees"] = deviation->is_tolerable();
  }
  return json;
}

std::string text_of(const Observation& observation) {
  std::string text = fmt::format("{}: {} =", observation.name, observation.type);
  for (const double value : first_values(observation)) {
    text += fmt::format(" {:.5g}", value);
  }
  text += observation.values.size() > values_shown ? " ..." : "";
  if (const auto& deviation = observation.deviation) {
    text += fmt::format("\n  {} the interpreter: error {:.2g}, tolerance {:.2g}",
                        deviation->is_tolerable() ? "agrees with" : "DIFFERS from",
                        deviation->error, deviation->tolerance);
  }
  return text;
}

}  // namespace

ExitCode explain(const Request& request) {
  const Report report = plan(request);
  if (!request.html_file.empty()) {
    write_page(request.html_file, report.to_html());
  }
  const std::string text = request.json ? report.to_json() : report.to_text();
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
  return ExitCode::success;
}

ExitCode opt(const Request& request) {
  const Program program = read_program(request);
  const std::vector<std::string> passes = request.passes.empty() ? pass_names() : request.passes;
  const Graph result = run_passes(program.graph, program.sizes, passes, request.options);
  print_result(request.json, {{"passes", passes}, {"ir", result.to_text()}}, result.to_text());
  return ExitCode::success;
}

ExitCode emit(const Request& request) {
  const Report report = plan(request);
  Json kernels = Json::array();
  std::string text = report.sources.empty() ? "// This plan has no generated kernels.\n" : "";
  for (const SourceReport& source : report.sources) {
    kernels.push_back({{"name", source.name}, {"source", source.text}});
    text += fmt::format("{}// {}\n{}", text.empty() ? "" : "\n", source.name, source.text);
  }
  print_result(request.json, {{"kernels", kernels}}, text);
  return ExitCode::success;
}

ExitCode run(const Request& request) {
  if (names_package(request)) {
    return run_package(request);
  }
  Json tensors = Json::array();
  std::string text;
  bool agrees = true;
  for (Observation& observation : rehearse(request).run(request.check)) {
    if (auto& deviation = observation.deviation) {
      deviation->tolerance = request.tolerance.value_or(deviation->tolerance);
      agrees = agrees && deviation->is_tolerable();
    }
    tensors.push_back(json_of(observation));
    text += text_of(observation) + '\n';
  }
  if (tensors.empty()) {
    throw Error("the graph gives nothing to look at: it has no 'output' or 'update' line");
  }
  print_result(request.json, {{"tensors", tensors}}, text);
  return agrees ? ExitCode::success : ExitCode::failure;
}

ExitCode bench(const Request& request) {
  Rehearsal rehearsal = rehearse(request);
  std::vector<double> times = rehearsal.microseconds(request.runs);
  std::sort(times.begin(), times.end());
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  const Report report = rehearsal.report();
  if (request.json) {
    print_json({{"runs", times.size()},
                {"median_microseconds", median},
                {"least_microseconds", times.front()},
                {"most_microseconds", times.back()},
                {"planning_seconds", report.planning_seconds}});
  } else {
    fmt::print("{:.1f} us, the median of {} runs ({:.1f} to {:.1f}); planned in {:.2f} s\n", median,
               times.size(), times.front(), times.back(), report.planning_seconds);
  }
  return ExitCode::success;
}

}  // namespace rabbet::cli
