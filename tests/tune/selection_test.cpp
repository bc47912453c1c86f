#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "support/files.h"
#include "tune/progress.h"
#include "tune/shortlist.h"

namespace rabbet::tune {
namespace {

using target::StepKind;
using Positions = std::vector<int>;

std::vector<target::Choice> catalogue() {
  return {{"0", StepKind::own_product, "fused", 0, "", 10},
          {"1", StepKind::own_product, "fused", 0, "", 11},
          {"2", StepKind::own_product, "fused", 0, "", 12},
          {"3", StepKind::own_product, "apart", 1, "", 15},
          {"4", StepKind::own_product, "plain", 2, "", 50},
          {"5", StepKind::library, "library", 0, "", 60},
          {"6", StepKind::library, "library_plain", 1, "", 70},
          {"7", StepKind::own_product, "fused", 0, "too wide"}};
}

TEST(Shortlist, PreferencesNarrowByKindAndRank) {
  std::vector<target::Choice> choices = catalogue();
  EXPECT_EQ(eligible_choices(choices, Preference::any, true).size(), 7);
  EXPECT_EQ(eligible_choices(choices, Preference::templates, true), (Positions{0, 1, 2}));
  EXPECT_EQ(eligible_choices(choices, Preference::library, true), Positions{5});
  EXPECT_EQ(eligible_choices(choices, Preference::unfused, true), Positions{6});
  choices.resize(2);
  EXPECT_EQ(eligible_choices(choices, Preference::library, true), (Positions{0, 1}));
}

TEST(Shortlist, TakesEachKindAndEachPromisingFamily) {
  const Positions all = {0, 1, 2, 3, 4, 5, 6};
  EXPECT_EQ(shortlist(catalogue(), all, 3), (Positions{0, 1, 3, 5, 6}));
  EXPECT_EQ(shortlist(catalogue(), all, 10), (Positions{0, 1, 2, 3, 5, 6}));
}

TEST(Shortlist, LeavesOutAKindThatIsHopelessAndWouldTakeMuchMemory) {
  std::vector<target::Choice> choices(2);
  choices[0].kind = target::StepKind::own_product;
  choices[0].estimated_microseconds = 100;
  choices[1].kind = target::StepKind::library;
  choices[1].estimated_microseconds = 900;
  EXPECT_EQ(shortlist(choices, Positions{0, 1}, 3), (Positions{0, 1}));
  choices[1].temporary_bytes = {std::int64_t{1} << 30};
  EXPECT_EQ(shortlist(choices, Positions{0, 1}, 3), Positions{0});
}

TEST(Progress, ShowsOnATerminalAfterTwoSeconds) {
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY), "a terminal");
  ASSERT_EQ(unlockpt(terminal.number()), 0);
  std::FILE* const stream = std::fopen(ptsname(terminal.number()), "w");
  Progress(terminal_of(stream)).set_activity("too soon");
  Progress(terminal_of(stream), Progress::Clock::now() - std::chrono::seconds(3))
      .set_activity("tuning");

  std::array<char, 100> shown{};
  ASSERT_GT(read(terminal.number(), shown.data(), shown.size() - 1), 0);
  EXPECT_TRUE(std::string(shown.data()).starts_with("\033[?7l\r\033[Krabbet: tuning ("))
      << shown.data();
  EXPECT_EQ(std::fclose(stream), 0);
}

}  // namespace
}  // namespace rabbet::tune
