// The report as one self-contained page.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "driver/report_rows.h"
#include "rabbet/report.h"
#include "support/process.h"

namespace rabbet {
namespace {

using driver::FoldedReport;
using driver::joined;
using driver::ReportRow;

// Every rule is under one class, since a notebook puts the page inside its own.
constexpr std::string_view style = R"(
.rabbet { font: 14px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 72em; margin: auto; padding: 1em; text-align: left }
.rabbet h1 { font-size: 1.5em; margin: 0 }
.rabbet h2 { font-size: 1.15em; margin: 1.4em 0 .5em }
.rabbet p { margin: .4em 0; white-space: pre-line; overflow-wrap: anywhere }
.rabbet .quiet { color: #59636e }
.rabbet .lines { font: 12px/1.5 monospace }
.rabbet .graph { overflow: auto; max-height: 44em; border: 1px solid #d1d9e0; text-align: center }
.rabbet .kernel { border-top: 1px solid #d1d9e0; padding: .4em 0 }
.rabbet summary { cursor: pointer; overflow-wrap: anywhere }
.rabbet .kernel > :not(summary) { margin-left: 1.2em }
.rabbet .time { float: right; font-variant-numeric: tabular-nums }
.rabbet .tag { display: inline-block; min-width: 5em; text-align: center; border-radius: 3px }
.rabbet .choices { display: grid; grid-template-columns: minmax(0, 3fr) minmax(0, 2fr) 6em;
  gap: 3px 1em; align-items: center; margin: .6em 0; overflow-wrap: anywhere }
.rabbet .choices > :nth-child(3n) { text-align: right }
.rabbet .bar { height: 1em; min-width: 2px }
.rabbet .chosen { font-weight: 600 }
.rabbet pre { background: #f6f8fa; padding: .8em; overflow: auto; max-height: 36em; font-size: 12px }
)";

const char* colour_of(std::string_view kind) {
  if (kind == "template") {
    return "#9bd8a9";
  }
  if (kind == "library") {
    return "#a5c8f5";
  }
  return kind == "loop" ? "#f7dd8f" : "#dcdfe3";
}

// Also right for Graphviz's HTML-like labels, which take no control characters.
std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    if (std::string_view("&<>\"'\\").find(letter) != std::string_view::npos) {
      safe += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      safe += static_cast<unsigned char>(letter) < ' ' && letter != '\n' ? ' ' : letter;
    }
  }
  return safe;
}

std::string tag(std::string_view kind) {
  return fmt::format(R"(<span class="tag" style="background: {}">{}</span>)", colour_of(kind),
                     escaped(kind));
}

std::string repeats(int count) {
  return count > 1 ? fmt::format(" &#215;{}", count) : "";
}

// The operations that a kernel stands for, a few to a line.
std::string operations_label(const ReportRow& row) {
  constexpr std::size_t line_width = 44;
  std::string label;
  std::size_t width = line_width;
  for (std::string_view name : row.from.ops) {
    if (name == row.step->name) {
      continue;
    }
    name.remove_prefix(name.starts_with("aten.") ? std::string_view("aten.").size() : 0);
    const bool fits = width + name.size() < line_width;
    label += (fits ? ", " : "<br/>") + escaped(name);
    width = (fits ? width + 2 : 0) + name.size();
  }
  return label;
}

// One node for each row. An edge that goes back leads into the next layer.
std::string dot_source(const Report& report, const FoldedReport& folded) {
  std::string dot =
      "digraph plan { ranksep=0.3; edge [color=gray40, arrowsize=0.7];\n"
      "node [shape=box, style=\"filled,rounded\", color=gray60, fontname=Arial, "
      "fontsize=11];\n";
  for (int number = 0; number < std::ssize(folded.rows); ++number) {
    const ReportRow& row = folded.rows[number];
    const std::string duration = driver::time_text(row);
    const std::string time = duration.empty() ? "" : " &#183; " + duration;
    dot += fmt::format("{0} [fillcolor=\"{1}\", label=<<b>{0}. {2}{3}{4}</b>{5}>];\n", number + 1,
                       colour_of(row.step->kind), escaped(row.step->name), repeats(row.count), time,
                       operations_label(row));
  }
  std::set<std::pair<int, int>> edges;
  for (std::size_t step = 0; step < report.steps.size(); ++step) {
    for (const int read : report.steps[step].reads) {
      edges.emplace(folded.row_of_step[read], folded.row_of_step[step]);
    }
  }
  for (const auto& [from, to] : edges) {
    dot += fmt::format("{} -> {} [{}];\n", from + 1, to + 1,
                       to <= from ? "style=dashed, constraint=false" : "");
  }
  return dot + "}\n";
}

std::string graph_html(const Report& report, const FoldedReport& folded) {
  const std::optional<ProgramResult> drawn =
      run_program({"dot", "-Tsvg"}, dot_source(report, folded));
  if (!drawn) {
    return R"(<p class="quiet">Install Graphviz to see the graph.</p>)";
  }
  const std::size_t start = drawn->output.find("<svg");
  if (start == std::string::npos) {
    return fmt::format(R"(<p class="quiet">Graphviz failed: {}</p>)", escaped(drawn->errors));
  }
  return fmt::format(
      R"(<div class="graph">{}</div><p class="quiet">Dashed edges lead into the next )"
      "layer. Kernels that were tuned together have one time, at the first of them; "
      "~ marks an estimate.</p>",
      drawn->output.substr(start));
}

// The measured choices, or the estimates if there are none.
std::string bars_html(const RegionReport& region) {
  const bool measured = std::ranges::any_of(
      region.choices, [](const ChoiceReport& choice) { return choice.microseconds.has_value(); });
  std::set<std::pair<double, const ChoiceReport*>> bars;
  for (const ChoiceReport& choice : region.choices) {
    if (choice.chosen || (choice.rejected.empty() && choice.microseconds.has_value() == measured)) {
      bars.emplace(choice.microseconds.value_or(choice.estimated_microseconds), &choice);
    }
  }
  const double slowest = std::max(bars.rbegin()->first, 1e-9);
  std::string html = R"(<div class="choices">)";
  for (const auto& [time, choice] : bars) {
    html += fmt::format(R"(<div class="{0}">{1}</div>)"
                        R"(<div class="bar" style="width: {2:.1f}%; background: {3}"></div>)"
                        R"(<div class="{0}">{4}</div>)",
                        choice->chosen ? "chosen" : "", escaped(choice->name), 100 * time / slowest,
                        colour_of(choice->kind), driver::time_text(*choice));
  }
  return html + "</div>";
}

std::string folded_away(std::string_view title, std::string_view text) {
  return text.empty() ? ""
                      : fmt::format("<details><summary>{}</summary><pre>{}</pre></details>",
                                    escaped(title), escaped(text));
}

std::string rejections_html(const RegionReport& region) {
  std::string text;
  for (const ChoiceReport& choice : region.choices) {
    if (!choice.rejected.empty()) {
      text += fmt::format("{}: {}\n", choice.name, choice.rejected);
    }
  }
  return folded_away("Rejected choices", text);
}

std::string provenance_html(const Provenance& from) {
  return fmt::format(R"(<p>{}</p><p class="quiet lines">{}</p>)", escaped(joined(from.ops)),
                     escaped(joined(from.lines, "\n")));
}

std::string row_html(const Report& report, const ReportRow& row, int number) {
  // The rows that matter most start open.
  constexpr double notable_share = 0.1;
  const StepReport& step = *row.step;
  const std::string duration = driver::time_text(row);
  const std::string time =
      duration.empty() ? "" : fmt::format("{} &#183; {:.0f}%", duration, 100 * row.share);
  std::string html = fmt::format(
      R"(<details class="kernel"{}><summary><span class="time">{}</span>)"
      R"({} {}. <b>{}</b>{} <span class="quiet">{} {}</span></summary>)",
      row.share >= notable_share ? " open" : "", time, tag(step.kind), number, escaped(step.name),
      repeats(row.count), escaped(joined(step.outputs)), escaped(step.reason));
  html += provenance_html(row.from);
  if (row.region != nullptr) {
    html += bars_html(*row.region) + rejections_html(*row.region);
  }
  for (const int source : step.sources) {
    html += folded_away("Source of " + report.sources[source].name, report.sources[source].text);
  }
  return html + "</details>\n";
}

}  // namespace

std::string Report::to_html() const {
  const FoldedReport folded = driver::fold(*this);
  std::string body =
      fmt::format("<h1>Rabbet plan</h1><p>{}</p>\n", escaped(driver::summary_text(*this, folded)));
  if (!steps.empty()) {
    body += "<h2>Graph</h2>" + graph_html(*this, folded) + "<h2>Steps</h2>\n";
  }
  int number = 0;
  for (const ReportRow& row : folded.rows) {
    body += row_html(*this, row, ++number);
  }
  if (!folded.refusals.empty()) {
    body += "<h2>Not fused</h2>\n";
  }
  for (const auto& [refusal, count] : folded.refusals) {
    body += fmt::format(R"(<details class="kernel"><summary>{}{}</summary>{}</details>)",
                        escaped(refusal.reason), repeats(count), provenance_html(refusal.from));
  }
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rabbet plan</title><style>{}</style></head>
<body><div class="rabbet">{}</div></body></html>
)",
                     style, body);
}

}  // namespace rabbet
