// The record that stand-ins are picked from, and the gaps that the background measures in.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "runtime/activity.h"
#include "tune/gaps.h"
#include "tune/track_record.h"

namespace rabbet::tune {
namespace {

using testing::ElementsAre;

ChoiceReport timed(const std::string& name, double time, double estimate, bool chosen = false) {
  return {.name = name, .microseconds = time, .estimated_microseconds = estimate, .chosen = chosen};
}

target::Choice estimated(const std::string& name, double estimate, std::int64_t bytes = 0) {
  return {.name = name, .estimated_microseconds = estimate, .temporary_bytes = {bytes}};
}

TEST(TrackRecord, CorrectsEstimatesAndLeavesOutWhatIsUncheckedOrWrong) {
  TrackRecord record;
  record.add_decision(std::vector{timed("a", 15, 10), timed("b", 12, 12, true), timed("c", 13, 9)});
  record.add_failure("c");
  const std::vector choices{estimated("new", 80), estimated("c", 90), estimated("a", 100),
                            estimated("b", 120)};
  EXPECT_THAT(record.proven(choices, {0, 1, 2, 3}), ElementsAre(3, 2));
}

TEST(TrackRecord, LeavesOutAWinnerThatWouldNowTakeMuchMemory) {
  TrackRecord record;
  record.add_decision(std::vector{timed("chain", 30, 10), timed("stored", 12, 12, true)});
  const std::vector choices{estimated("chain", 100), estimated("stored", 110, 1 << 30)};
  EXPECT_THAT(record.proven(choices, {0, 1}), ElementsAre(0));
}

TEST(Gaps, WorkThatACallOverlapsIsRepeated) {
  int runs = 0;
  Gaps([] {}).run_alone([&] {
    if (++runs < 3) {
      const runtime::ActiveCall call;
    }
  });
  EXPECT_EQ(runs, 3);
}

TEST(Gaps, ATrialEndsIfCallsLeaveNoRoom) {
  Gaps gaps([] {});
  EXPECT_THROW(gaps.run_alone([] { const runtime::ActiveCall call; }), NoGap);
  const runtime::ActiveCall call;
  EXPECT_THROW(gaps.wait(), NoGap);
}

}  // namespace
}  // namespace rabbet::tune
