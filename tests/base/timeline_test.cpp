// What a restart after a reboot makes of a mark. tests/e2e/test_clock.py covers the same boot.

#include "base/timeline.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace bloomgauge {
namespace {

/// The whole hours that pass, by a mark that has this lead and was made this long ago by the wall.
Millis hours_since(Millis wall_age, Millis lead) {
  const Timeline::Mark mark{.time = SystemClock().now() - wall_age + lead, .lead = lead};
  Timeline timeline;
  timeline.resume(mark, Timeline::Gap::OtherBoot);
  EXPECT_GE(timeline.now(), mark.time - kSecond);
  EXPECT_LT(std::abs(timeline.now() - timeline.lead() - SystemClock().now()), kMinute);
  return (timeline.now() - mark.time + kMinute) / kHour;
}

TEST(Timeline, CountsTheTimeSpentStopped) { EXPECT_EQ(hours_since(3 * kHour, 0), 3); }

TEST(Timeline, NeverGoesBack) { EXPECT_EQ(hours_since(-kDay, 0), 0); }

TEST(Timeline, IgnoresAStepThatStillHolds) {
  for (const Millis lead : {kDay, -kDay}) EXPECT_EQ(hours_since(3 * kHour, lead), 3);
}

TEST(Timeline, IgnoresAStepThatTheRebootUndid) {
  for (const Millis lead : {kDay, -kDay}) EXPECT_EQ(hours_since(3 * kHour + lead, lead), 3);
}

}  // namespace
}  // namespace bloomgauge
