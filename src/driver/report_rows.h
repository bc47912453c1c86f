// A report's steps with repeated layers folded, as the table and the page show them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rabbet/report.h"

namespace rabbet::driver {

// The steps that run one kernel of one region, or one host operation for one reason.
struct ReportRow {
  const StepReport* step;  // the first of those steps
  int count = 0;
  Provenance from;  // merged from all those steps

  // A region is timed as a whole, so only the row of its first kernel has these.
  const RegionReport* region = nullptr;
  const ChoiceReport* chosen = nullptr;
  const ChoiceReport* runner_up = nullptr;  // the best measured one of another kind, or else of any

  std::optional<double> host_microseconds;  // of all those steps, if they are timed host calls
  double share = 0;                         // of the time of all regions and host calls
};

struct FoldedRefusal {
  RefusalReport refusal;
  int count = 0;
};

struct FoldedReport {
  std::vector<ReportRow> rows;
  std::vector<int> row_of_step;
  std::vector<FoldedRefusal> refusals;
  double microseconds = 0;       // of all regions, measured or else estimated
  double host_microseconds = 0;  // of the host calls that were timed
};

FoldedReport fold(const Report& report);

// Such as "12.5 us" or "1.30 ms", after a "~" if it is an estimate.
std::string time_text(const ChoiceReport& choice);
// The time of one run, or nothing if the row has none.
std::string time_text(const ReportRow& row);
// Two lines of totals, and one of the sizes that vary if there are any.
std::string summary_text(const Report& report, const FoldedReport& folded);
std::string joined(const std::vector<std::string>& words, const char* separator = ", ");

}  // namespace rabbet::driver
