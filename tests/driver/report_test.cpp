#include "rabbet/report.h"

#include <gtest/gtest.h>

namespace rabbet {
namespace {

Report two_layers() {
  const StepReport product{
      "template", "product_tanh", {{"aten.mm"}, {"a.py:3"}}, {"f32[8, 8]"}, "", 0, {}, {0}};
  const StepReport call{
      "host", "aten.sort", {{"aten.sort"}, {"a.py:4"}}, {"f32[8, 8]"}, "no lowering"};
  Report report{.steps = {product, call, product, call},
                .regions = {{product.from,
                             2,
                             {{"fused:a", "template", 10, 9, true},
                              {"fused:b", "template", 11, 9},
                              {"library:c", "library", 15, 9},
                              {"fused:d", "template", std::nullopt, 0, false, "too wide"}}}},
                .refusals = {{call.from, "sum over 3 columns"}, {call.from, "sum over 3 columns"}},
                .sources = {{"product_tanh", "List<A> a;"}},
                .arena_bytes = 512,
                .kernels_compiled = 3};
  for (int step = 1; step < 4; ++step) {
    report.steps[step].reads = {step - 1};
  }
  return report;
}

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST(Report, TimedHostCallsTakeTheirShare) {
  Report report = two_layers();
  report.steps[1].microseconds = 20;
  report.steps[3].microseconds = 40;
  const std::string text = report.to_text();
  EXPECT_TRUE(has(text, "Time in kernels: 20.0 us. In host calls: 60.0 us.")) << text;
  EXPECT_TRUE(has(text, "10.0 us    25%")) << text;
  EXPECT_TRUE(has(text, "30.0 us    75%")) << text;
}

TEST(Report, TheTableFoldsRepeatedLayers) {
  EXPECT_EQ(two_layers().to_text(),
            R"(Steps: 2 template, 2 host. Time in kernels: 20.0 us. Arena: 0.5 KiB.
Kernels compiled: 3. Choices measured: 0. Planned in 0.00 s.

runs  kind      kernel        output        time  share  beat
   2  template  product_tanh  f32[8, 8]  10.0 us   100%  library 15.0 us
        a.py:3
   2  host      aten.sort     f32[8, 8]
        a.py:4
        no lowering

Not fused:
   2  sum over 3 columns
        a.py:4
)");
}

TEST(Report, TheTableAbridgesManyLinesAndLongOnes) {
  Report report = two_layers();
  report.steps[0].from.lines = {"a.py:1: " + std::string(200, 'x'), "a.py:2", "a.py:3", "a.py:5",
                                "a.py:6"};
  EXPECT_TRUE(
      has(report.to_text(), "xxx...\n        a.py:2\n        a.py:3\n        and 2 more lines\n"));
}

TEST(Report, ReportsAddUp) {
  Report report = two_layers();
  report += report;
  ASSERT_EQ(report.steps.size(), 8);
  EXPECT_EQ(report.steps[6].region, 1);
  EXPECT_EQ(report.steps[6].reads, std::vector{5});
  EXPECT_EQ(report.steps[6].sources, std::vector{1});
  EXPECT_EQ(report.arena_bytes, 1024);
  EXPECT_EQ(report.kernels_compiled, 6);
}

TEST(Report, JsonHasNullForWhatIsAbsent) {
  const std::string json = two_layers().to_json();
  EXPECT_TRUE(has(json, R"("rejected": null)"));
  EXPECT_TRUE(has(json, R"("rejected": "too wide")"));
  EXPECT_TRUE(has(json, R"("microseconds": null)"));
}

TEST(Report, NamesStayText) {
  const std::string name = "<script>\"\\N&\x1b[2J</script>";
  Report report = two_layers();
  report.steps[1] = {"host", name, {{name}, {name + "\xff"}}, {name}, name};
  report.refusals[0].reason = report.regions[0].choices[0].name = report.sources[0].text = name;

  const std::string page = report.to_html();
  EXPECT_TRUE(has(page, "<svg"));
  EXPECT_TRUE(has(page, "&#60;script&#62;"));
  EXPECT_FALSE(has(page, "<script"));
  EXPECT_FALSE(has(report.to_text(), "\x1b"));
  EXPECT_TRUE(has(report.to_json(), "\\u001b"));
}

}  // namespace
}  // namespace rabbet
