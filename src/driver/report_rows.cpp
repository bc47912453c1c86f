#include "driver/report_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace rabbet::driver {
namespace {

void merge(std::vector<std::string>& words, const std::vector<std::string>& more) {
  for (const std::string& word : more) {
    if (std::ranges::find(words, word) == words.end()) {
      words.push_back(word);
    }
  }
}

void merge(Provenance& from, const Provenance& more) {
  merge(from.ops, more.ops);
  merge(from.lines, more.lines);
}

double time_of(const ChoiceReport& choice) {
  return choice.microseconds.value_or(choice.estimated_microseconds);
}

std::string duration_text(double microseconds) {
  return microseconds < 1000 ? fmt::format("{:.1f} us", microseconds)
                             : fmt::format("{:.2f} ms", microseconds / 1000);
}

std::string bytes_text(std::int64_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? fmt::format("{:.1f} KiB", kibibytes)
                          : fmt::format("{:.1f} MiB", kibibytes / 1024);
}

void attach_region(ReportRow& row, const RegionReport& region) {
  const auto chosen = std::ranges::find_if(region.choices, &ChoiceReport::chosen);
  if (chosen == region.choices.end()) {
    return;
  }
  row.region = &region;
  row.chosen = &*chosen;
  const auto rank = [&](const ChoiceReport& choice) {
    return std::pair(choice.kind == chosen->kind, time_of(choice));
  };
  for (const ChoiceReport& choice : region.choices) {
    if (!choice.chosen && choice.microseconds &&
        (row.runner_up == nullptr || rank(choice) < rank(*row.runner_up))) {
      row.runner_up = &choice;
    }
  }
}

void fold_steps(const Report& report, FoldedReport& folded) {
  using Key = std::tuple<std::optional<int>, std::string, std::string, std::vector<std::string>>;
  std::map<Key, int> rows;
  std::vector<bool> attached(report.regions.size());
  for (const StepReport& step : report.steps) {
    const Key key{step.region, step.name, step.reason, step.outputs};
    const auto [entry, is_new] = rows.try_emplace(key, static_cast<int>(rows.size()));
    if (is_new) {
      folded.rows.push_back({&step});
    }
    ReportRow& row = folded.rows[entry->second];
    ++row.count;
    if (step.microseconds) {
      row.host_microseconds = row.host_microseconds.value_or(0) + *step.microseconds;
    }
    merge(row.from, step.from);
    folded.row_of_step.push_back(entry->second);
    if (step.region && !attached[*step.region]) {
      attached[*step.region] = true;
      attach_region(row, report.regions[*step.region]);
    }
  }
}

void fold_refusals(const Report& report, FoldedReport& folded) {
  std::map<std::string_view, std::size_t> positions;
  for (const RefusalReport& refusal : report.refusals) {
    const auto [entry, is_new] = positions.try_emplace(refusal.reason, positions.size());
    if (is_new) {
      folded.refusals.push_back({refusal});
    }
    ++folded.refusals[entry->second].count;
    merge(folded.refusals[entry->second].refusal.from, refusal.from);
  }
}

}  // namespace

FoldedReport fold(const Report& report) {
  FoldedReport folded;
  fold_steps(report, folded);
  fold_refusals(report, folded);
  for (ReportRow& row : folded.rows) {
    row.share = row.chosen != nullptr ? time_of(*row.chosen) * row.region->count : 0;
    folded.microseconds += row.share;
    folded.host_microseconds += row.host_microseconds.value_or(0);
  }
  const double total = folded.microseconds + folded.host_microseconds;
  for (ReportRow& row : folded.rows) {
    row.share = total > 0 ? row.host_microseconds.value_or(row.share) / total : 0;
  }
  return folded;
}

std::string time_text(const ChoiceReport& choice) {
  return (choice.microseconds ? "" : "~") + duration_text(time_of(choice));
}

std::string time_text(const ReportRow& row) {
  if (row.host_microseconds) {
    return duration_text(*row.host_microseconds / row.count);
  }
  return row.chosen != nullptr ? time_text(*row.chosen) : "";
}

std::string summary_text(const Report& report, const FoldedReport& folded) {
  std::vector<std::string> kinds;
  for (const char* kind : {"template", "library", "loop", "host"}) {
    if (const auto count = std::ranges::count(report.steps, kind, &StepReport::kind); count > 0) {
      kinds.push_back(fmt::format("{} {}", count, kind));
    }
  }
  const bool estimated = std::ranges::any_of(folded.rows, [](const ReportRow& row) {
    return row.chosen != nullptr && !row.chosen->microseconds;
  });
  const std::string in_host_calls =
      folded.host_microseconds > 0
          ? fmt::format(" In host calls: {}.", duration_text(folded.host_microseconds))
          : "";
  std::vector<std::string> varying;
  merge(varying, report.varying_inputs);
  return fmt::format(
      "Steps: {}. Time in kernels: {}{}.{} Arena: {}.\n"
      "Kernels compiled: {}. Choices measured: {}. Planned in {:.2f} s.{}",
      kinds.empty() ? "none" : joined(kinds), estimated ? "~" : "",
      duration_text(folded.microseconds), in_host_calls, bytes_text(report.arena_bytes),
      report.kernels_compiled, report.choices_measured, report.planning_seconds,
      varying.empty() ? "" : fmt::format("\nSizes marked * may vary: {}.", joined(varying)));
}

std::string joined(const std::vector<std::string>& words, const char* separator) {
  std::string text;
  for (const std::string& word : words) {
    text += (&word == &words.front() ? "" : separator) + word;
  }
  return text;
}

}  // namespace rabbet::driver
