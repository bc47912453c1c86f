// The report as a table for a terminal.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "driver/report_rows.h"
#include "rabbet/report.h"

namespace rabbet {
namespace {

using driver::joined;

constexpr std::size_t longest_name = 40;
constexpr std::size_t note_width = 92;
constexpr std::size_t most_lines = 3;  // of the user's, under one row

// Names come from the user's program, and must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return text;
}

std::string shortened(const std::string& text, std::size_t width) {
  return text.size() > width ? fmt::format("{:.{}}...", text, width - 3) : text;
}

// The first few of the user's lines, or else the operations.
std::vector<std::string> where(const Provenance& from) {
  if (from.lines.empty() && !from.ops.empty()) {
    return {shortened(joined(from.ops), note_width)};
  }
  std::vector<std::string> notes;
  for (const std::string& line : from.lines) {
    if (notes.size() == most_lines && from.lines.size() > most_lines + 1) {
      notes.push_back(fmt::format("and {} more lines", from.lines.size() - most_lines));
      break;
    }
    notes.push_back(shortened(line, note_width));
  }
  return notes;
}

// A region's kernels are timed together, and follow one another.
std::string time_cell(const driver::ReportRow& row) {
  return row.step->region && row.chosen == nullptr ? "above" : driver::time_text(row);
}

std::string beaten(const driver::ReportRow& row) {
  if (row.runner_up == nullptr) {
    return "";
  }
  return fmt::format("{} {}", row.runner_up->kind, driver::time_text(*row.runner_up));
}

class Table {
 public:
  using Cells = std::array<std::string, 7>;

  void add(Cells cells, std::vector<std::string> notes = {}) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      widths_[column] = std::max(widths_[column], cells[column].size());
    }
    rows_.emplace_back(std::move(cells), std::move(notes));
  }

  std::string text() const {
    std::string text;
    for (const auto& [cells, notes] : rows_) {
      std::string line;
      for (std::size_t column = 0; column < cells.size(); ++column) {
        line += is_number[column] ? fmt::format("{:>{}}  ", cells[column], widths_[column])
                                  : fmt::format("{:<{}}  ", cells[column], widths_[column]);
      }
      text += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + '\n';
      for (const std::string& note : notes) {
        text += std::string(widths_[0] + 4, ' ') + printable(note) + '\n';
      }
    }
    return text;
  }

 private:
  static constexpr std::array is_number = {true, false, false, false, true, true, false};

  std::vector<std::pair<Cells, std::vector<std::string>>> rows_;
  std::array<std::size_t, is_number.size()> widths_{};
};

std::string steps_text(const driver::FoldedReport& folded) {
  Table table;
  table.add({"runs", "kind", "kernel", "output", "time", "share", "beat"});
  for (const driver::ReportRow& row : folded.rows) {
    const StepReport& step = *row.step;
    const bool timed = !driver::time_text(row).empty();
    std::vector<std::string> notes = where(row.from);
    notes.push_back(step.reason);
    std::erase(notes, "");
    std::erase(notes, step.name);
    if (step.name.size() > longest_name && !step.region) {
      notes.insert(notes.begin(), step.name);
    }
    table.add({std::to_string(row.count), step.kind, shortened(step.name, longest_name),
               step.outputs.size() > 1
                   ? fmt::format("{} +{}", step.outputs.front(), step.outputs.size() - 1)
                   : joined(step.outputs),
               time_cell(row), timed ? fmt::format("{:.0f}%", 100 * row.share) : "", beaten(row)},
              std::move(notes));
  }
  return table.text();
}

}  // namespace

std::string Report::to_text() const {
  const driver::FoldedReport folded = driver::fold(*this);
  std::string text = driver::summary_text(*this, folded) + '\n';
  if (!steps.empty()) {
    text += '\n' + steps_text(folded);
  }
  if (!folded.refusals.empty()) {
    text += "\nNot fused:\n";
  }
  for (const auto& [refusal, count] : folded.refusals) {
    text += fmt::format("{:>4}  {}\n", count, printable(refusal.reason));
    for (const std::string& place : where(refusal.from)) {
      text += fmt::format("        {}\n", printable(place));
    }
  }
  return text;
}

}  // namespace rabbet
