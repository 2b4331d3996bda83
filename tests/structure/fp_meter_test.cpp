#include "structure/fp_meter.h"

#include <cmath>
#include <random>

#include "support.h"

namespace bloomgauge {
namespace {

TEST(FpMeter, OneFalsePositiveInAHundredIsOnePercent) {
  FpMeter meter;
  meter.observe({random_hashes(0, 1), random_hashes(1, 98)}, 0.01, 0.01, kDay);
  EXPECT_FALSE(meter.read(0.01, kDay));
  meter.observe({random_hashes(0, 1), random_hashes(1, 99)}, 0.01, 0.01, kDay);
  EXPECT_EQ(meter.read(0.01, kDay).value().rate, 0.01);
  EXPECT_FALSE(meter.read(0.01, 2 * kDay));
}

struct Traffic {
  uint64_t keys;  // In a filter of capacity 1,000 at 1%.
  bool skewed;
};

class MeasuredRate : public testing::TestWithParam<Traffic> {};

INSTANTIATE_TEST_SUITE_P(FpMeter, MeasuredRate,
                         testing::Values(Traffic{870, false}, Traffic{870, true},
                                         Traffic{1500, false}, Traffic{1500, true},
                                         Traffic{4750, false}, Traffic{4750, true}));

/// From 0.5% to 80%. Under skew, half of all lookups go to a few keys that are false positives.
TEST_P(MeasuredRate, IsNearTheTruthAndItsIntervalCoversIt) {
  constexpr int kRuns = 60;
  int covered = 0;
  int near = 0;
  for (uint64_t seed = 0; seed < kRuns; ++seed) {
    Rig rig;
    const auto filter = rig.filter({.capacity = 1000,
                                    .fp_rate = 0.01,
                                    .when_full = WhenFull::Saturate,
                                    .seed = seed,
                                    .skip_log = SkipLogging::Off});
    for (uint64_t at = 0; at < GetParam().keys; at += 10) add(*filter, numbered("key", at, 10));
    const double observed_before = filter->status().events[Event::FalsePositive];
    Strings hot;
    for (uint64_t at = 0; filter->status().events[Event::FalsePositive] < observed_before + 400;
         at += 200) {
      const Strings absent = numbered("a", at, 200);
      const Answers seen = check(*filter, absent);
      for (size_t i = 0; GetParam().skewed && hot.size() < 200 && i < seen.size(); ++i) {
        if (seen[i] != 0) hot.insert(hot.end(), 20, absent[i]);
      }
      check(*filter, hot);
    }
    // For this layout the estimate is exact, as the Table tests show.
    const Status status = filter->status();
    const double truth = status.estimated_fp_rate.value();
    const Measurement measured = status.measured.value();
    near += std::abs(measured.rate - truth) <= truth * 0.15 ? 1 : 0;
    covered += measured.low <= truth && truth <= measured.high ? 1 : 0;
    EXPECT_LT(measured.high - measured.low, truth * 0.25);
  }
  // 15% is three deviations of 400 events, and 52 of 60 is three below a true 95%.
  EXPECT_GE(near, kRuns - 1);
  EXPECT_GE(covered, 52);
}

TEST(FpMeter, TheIntervalHoldsThePresentRateAtAnyBatchSize) {
  constexpr uint64_t kRuns = 100;
  const Strings keys = numbered("key", 0, 5000);
  const std::vector<std::string_view> views = views_of(keys);
  Rig rig;
  for (const WhenFull when_full :
       {WhenFull::Grow, WhenFull::Rotate, WhenFull::Reject, WhenFull::Saturate}) {
    for (const size_t batch : {7U, 300U, 5000U}) {
      uint64_t measured = 0;
      uint64_t missed = 0;
      for (uint64_t seed = 0; seed < kRuns; ++seed) {
        const auto filter = rig.filter({.capacity = 1000,
                                        .fp_rate = seed % 2 == 0 ? 0.01 : 0.2,
                                        .when_full = when_full,
                                        .seed = seed,
                                        .skip_log = SkipLogging::Off});
        const size_t total = when_full == WhenFull::Reject ? 500 + seed * 5 : 500 + seed * 45;
        for (size_t at = 0; at < total; at += batch)
          add(*filter, {Keys(views).subspan(at, std::min(batch, total - at))});
        const Status status = filter->status();
        if (!status.measured) continue;
        // For this layout the estimate is exact, as the Table tests show.
        const double truth = status.estimated_fp_rate.value();
        ++measured;
        missed += truth < status.measured->low || truth > status.measured->high ? 1 : 0;
      }
      EXPECT_GE(measured, kRuns / 2) << name_of(when_full) << " in batches of " << batch;
      EXPECT_LE(missed, kRuns / 20) << name_of(when_full) << " in batches of " << batch;
    }
  }
}

TEST(FpMeter, FollowsAFilterIntoSaturationAndBackAfterARotate) {
  Rig rig;
  const auto filter =
      rig.filter({.capacity = 1000, .fp_rate = 0.01, .when_full = WhenFull::Saturate});
  const Strings absent = numbered("absent", 0, 60'000);
  const auto expect_measured_as_answered = [&] {
    const double truth = static_cast<double>(count_seen(check(*filter, absent))) / 60'000;
    EXPECT_NEAR(filter->status().measured.value().rate, truth, truth * 0.1);
  };
  add(*filter, numbered("key", 0, 1000));
  expect_measured_as_answered();
  add(*filter, numbered("key", 1000, 4000));
  expect_measured_as_answered();
  rotate(*filter);
  EXPECT_FALSE(filter->status().measured);
  expect_measured_as_answered();
}

TEST(FpMeter, AHealthyCacheWithATtlReadsUnderItsTarget) {
  Rig rig;
  const auto cache = rig.cache({.capacity = 2000, .fp_rate = 0.01, .ttl = 10 * kSecond});
  std::mt19937_64 random(1);
  for (uint64_t second = 0; second < 600; ++second) {
    Strings keys = numbered("new", second * 50, 50);
    for (int i = 0; i < 200; ++i) keys.push_back(fmt::format("regular{}", random() % 800));
    const Strings results = get(*cache, keys);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!results[i].starts_with("HIT")) put(*cache, {keys[i]}, "value");
    }
    rig.clock.advance(kSecond);
    rig.catalog->maintain();
  }
  const Status status = cache->status();
  EXPECT_GT(status.cache.value().stats.misses, status.cache.value().stats.bloom_misses / 4);
  EXPECT_LE(status.measured.value().rate, 0.01);
  EXPECT_GT(status.events[Event::Rebuild], 5);
  EXPECT_EQ(assess(status).health, Health::Ok);
}

TEST(ExpectedWrongSkips, MatchesTheRealNumber) {
  for (const WhenFull when_full : {WhenFull::Saturate, WhenFull::Grow}) {
    Rig rig;
    const auto filter = rig.filter({.capacity = 20'000, .fp_rate = 0.05, .when_full = when_full});
    const Strings keys = numbered("key", 0, 100'000);
    const auto wrong = static_cast<double>(count_seen(add(*filter, keys)));
    add(*filter, keys);
    EXPECT_NEAR(filter->status().expected_wrong_skips.value(), wrong, wrong * 0.1);
  }
}

}  // namespace
}  // namespace bloomgauge
